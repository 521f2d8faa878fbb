description: >
  The audit of three graph models on PubMed, at one ratio. The attacker knows the test labels.
datasets: [pubmed]
attacks:
  - {method: audit, ratio: 0.05, params: {effort: standard}}
models: [mlp, gcn, evennet, rung]
seeds: [15, 26, 37]
