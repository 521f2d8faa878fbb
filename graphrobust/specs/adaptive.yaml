description: >
  Transferred against adaptive evasion on Cora-ML, for every model that evasion applies to.
  The attacker knows the test labels.
datasets: [cora-ml]
attacks:
  - {method: prbcd, ratio: [0.02, 0.05, 0.1, 0.15], params: {true_labels: true, steps: 125}}
  - {method: prbcd, ratio: [0.02, 0.05, 0.1, 0.15], params: {true_labels: true, steps: 125}, aim: adaptive}
models: [mlp, gcn, gat, gcnii, h2gcn, fagcn, gprgnn, robustgcn, gcn-svd, gcn-jaccard, gnnguard, evenreg, evennet]
seeds: [15, 26, 37]
