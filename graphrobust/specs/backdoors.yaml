description: >
  A backdoor in 10 labelled nodes of Cora, on an inductive split, with a fixed trigger and with one that
  is optimised to look like its host.
datasets: {dataset: cora, inductive: true}
attacks:
  - {method: backdoor, name: fixed, label_budget: 10, params: {trigger: fixed}}
  - {method: backdoor, name: optimised, label_budget: 10}
models: [mlp, gcn, gcn-jaccard, gnnguard, gprgnn, evennet]
seeds: [15, 26, 37, 48, 59]
