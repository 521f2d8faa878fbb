description: >
  Metattack and MinMax poisoning at 0.2, made afresh. Every model is tuned over its own four-point grid,
  once for each dataset and attack. ProGNN takes hours: leave it out with --without prognn.
datasets: [cora, citeseer, acm]
attacks:
  - {method: metattack, ratio: 0.2}
  - {method: minmax, ratio: 0.2}
models: [mlp, gcn, gat, gcnii, h2gcn, fagcn, gprgnn, robustgcn, gcn-svd, gcn-jaccard, gnnguard, prognn, evenreg, evennet]
tune: default
tune_on: first-seed
seeds: [15, 26, 37, 48, 59]
