description: >
  Wrong labels for a tenth and a fifth of the training and validation nodes of Cora and Citeseer: drawn
  at random, given the next class, and aimed by meta-gradient.
datasets: [cora, citeseer]
attacks:
  - {method: label-noise, name: uniform, label_budget: [0.1, 0.2]}
  - {method: label-noise, name: pair, label_budget: [0.1, 0.2], params: {kind: pair}}
  - {method: label-flip, label_budget: [0.1, 0.2]}
models: [mlp, gcn, gcn-jaccard, gprgnn, evennet]
seeds: [15, 26, 37, 48, 59]
