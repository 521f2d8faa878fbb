description: >
  Edge classification on Bitcoin-OTC: the average precision for negative ratings that is left after
  random flips, and after two attacks on each model. The attacker knows the test labels.
datasets: [bitcoin-otc]
attacks:
  - {method: random, ratio: 0.01, threat: evasion}
  - {method: prbcd, ratio: 0.01, aim: adaptive, params: {steps: 40, true_labels: true}}
  - {method: search, ratio: 0.01, aim: adaptive, params: {passes: 300, true_labels: true}}
models: [mlp, gcn, evennet]
metric: average_precision
positive: negative
seeds: [15, 26, 37]
