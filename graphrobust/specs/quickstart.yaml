description: >
  Four models on a small synthetic graph, under DICE and under random flips.
  It needs no download.
datasets:
  - {dataset: csbm, phi: 0.5}
attacks:
  - {method: dice, ratio: [0.4, 0.8, 1.2]}
  - {method: random, threat: evasion, ratio: [0.4, 0.8, 1.2]}
models: [evennet, gprgnn, gcn, mlp]
seeds: [15, 26, 37, 48, 59]
spectrum: true
