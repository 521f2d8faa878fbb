description: >
  MinMax poisoning at 0.2 on two heterophilic graphs. Both have duplicate nodes, which leak labels.
datasets: [chameleon, squirrel]
attacks:
  - {method: minmax, ratio: 0.2}
params: {lr: 0.05, propagation_dropout: 0.7, weight_decay: 0}
models: [mlp, gcn, fagcn, gprgnn, evennet]
seeds: [15, 26, 37, 48, 59]
