description: >
  Link prediction on Cora: the ROC AUC that is left after random flips, and after the audit. The
  attacker knows the test labels.
datasets:
  - {dataset: cora, task: link}
attacks:
  - {method: random, ratio: 0.05, threat: evasion}
  - {method: audit, ratio: 0.05}
models: [mlp, adamic-adar, gcn, evennet]
metric: roc_auc
seeds: [15, 26, 37]
