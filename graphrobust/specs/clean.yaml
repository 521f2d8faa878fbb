description: >
  Accuracy without attack under the 60/20/20 split. Every model gets the settings that the EvenNet authors
  chose for the dataset.
datasets:
  - cora-planetoid
  - {dataset: citeseer-planetoid, params: &citeseer {lr: 0.05, dropout: 0.1, propagation_dropout: 0.3}}
  - {dataset: pubmed, split: 60/20/20, normalize_features: true, params: *citeseer, optional: true}
  - {dataset: acm, split: 60/20/20, normalize_features: true}
  - {dataset: actor, params: {lr: 0.05, dropout: 0.3, propagation_dropout: 0.7}}
  - {dataset: cornell, params: &webkb {lr: 0.05, propagation_dropout: 0.1}}
  - {dataset: texas, params: *webkb}
  - {dataset: chameleon, params: &wikipedia {lr: 0.05, propagation_dropout: 0.7, weight_decay: 0}}
  - {dataset: squirrel, params: *wikipedia}
params: {epochs: 1000, patience: 200}
models: [mlp, gcn, gprgnn, evennet]
seeds: [15, 26, 37, 48, 59]
