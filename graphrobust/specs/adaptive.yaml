description: >
  Every model that evasion applies to, ranked by its audit on Cora: the worst case over transferred
  and adaptive attacks. The attacker knows the test labels.
datasets: [cora]
attacks:
  - {method: audit, ratio: [0.02, 0.05, 0.1, 0.15], params: {effort: standard}}
models: [mlp, gcn, gat, gcnii, h2gcn, fagcn, appnp, gprgnn, robustgcn, gcn-svd, gcn-jaccard, gnnguard, soft-median, grand, rung, evenreg, evennet]
seeds: [15, 26, 37, 48, 59]
