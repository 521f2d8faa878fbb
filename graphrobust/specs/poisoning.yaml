description: >
  Metattack and MinMax poisoning at 0.2, made afresh. Each model is tuned over its own four-point grid on
  each split's validation nodes. ProGNN is untuned, and shrinks its eigenvalues only every 25th epoch.
  It still takes most of the time: leave it out with --without prognn.
datasets: [cora, citeseer, acm]
attacks:
  - {method: metattack, ratio: 0.2}
  - {method: minmax, ratio: 0.2}
models:
  - mlp
  - gcn
  - gat
  - gcnii
  - h2gcn
  - fagcn
  - gprgnn
  - robustgcn
  - gcn-svd
  - gcn-jaccard
  - gnnguard
  - {model: prognn, tune: false, params: {shrink_every: 25}, datasets: [cora, citeseer]}
  - evenreg
  - evennet
tune: default
seeds: [15, 26, 37, 48, 59]
