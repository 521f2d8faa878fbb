description: >
  Node injection on Cora and Citeseer, with features that are optimised against a GCN, and with random ones.
datasets: [cora, citeseer]
attacks:
  - {method: injection, name: optimised, ratio: [0.1, 0.2]}
  - {method: injection, name: random features, ratio: 0.2, params: {steps: 0}}
params: {order: 4}
models: [mlp, gcn, gat, gcnii, h2gcn, fagcn, gprgnn, robustgcn, gcn-svd, gcn-jaccard, gnnguard, evenreg, evennet]
seeds: [15, 26, 37, 48, 59]
