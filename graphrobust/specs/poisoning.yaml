description: >
  Metattack and MinMax poisoning at 0.2, made afresh. Each model is tuned over its own four-point grid on
  each split's validation nodes. ProGNN is untuned, and shrinks its eigenvalues only every 25th epoch.
  It still takes most of the time: leave it out with --without prognn. PubMed has fewer models and only
  Metattack, at several flips a step.
datasets: [cora, citeseer, acm, {dataset: pubmed, optional: true}]
attacks:
  - {method: metattack, ratio: 0.2, datasets: &small [cora, citeseer, acm]}
  - name: metattack (several flips a step)
    method: metattack
    ratio: 0.2
    params: {flips_per_step: 16, step_tolerance: 0.2}
    datasets: [pubmed]
  - {method: minmax, ratio: 0.2, datasets: *small}
models:
  - mlp
  - gcn
  - {model: gat, datasets: *small}
  - {model: gcnii, datasets: *small}
  - {model: h2gcn, datasets: *small}
  - {model: fagcn, datasets: *small}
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
