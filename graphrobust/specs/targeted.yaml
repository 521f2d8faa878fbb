description: >
  Target accuracy against 0 to 5 Nettack flips a target, as Pro-GNN's authors measure it: the test
  nodes of degree above 10, all their flips on one graph, and every model trained on that graph.
  ProGNN shrinks its eigenvalues only every 25th epoch, and still takes most of the time: leave it out
  with --without prognn.
datasets: [cora]
attacks:
  - {method: nettack, threat: poisoning, target_nodes: pro-gnn, flips_per_target: [1, 2, 3, 4, 5], joint: true}
models: [mlp, gcn, gat, gcnii, h2gcn, fagcn, gprgnn, appnp, robustgcn, gcn-svd, gcn-jaccard, gnnguard, {model: prognn, params: {shrink_every: 25}}, soft-median, grand, rung, evenreg, evennet]
seeds: [15, 26, 37, 48, 59]
