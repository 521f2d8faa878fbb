description: >
  Three models on a small synthetic graph: under DICE, which is blind to the model, and under a quick
  audit, which looks for each model's worst case. It needs no download.
datasets:
  - {dataset: csbm, nodes: 600, features: 60, phi: 0.5}
attacks:
  - {method: dice, ratio: [0.05, 0.1]}
  - {method: audit, ratio: [0.05, 0.1], params: {effort: quick}}
models: [evennet, gcn, mlp]
seeds: [15, 26, 37]
