description: >
  Graph classification on MUTAG under the audit: the accuracy that is left when each test graph
  gets one or two flips. The attacker knows the test labels.
datasets: [mutag]
attacks:
  - {method: audit, flips_per_target: [1, 2]}
models: [mlp, gcn, evennet, gin]
seeds: [15, 26, 37]
