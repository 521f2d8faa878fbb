description: >
  Time per epoch and peak memory of each model on Cora. Run it on an idle machine, without --jobs.
  The trainings are short, so their accuracies mean nothing.
datasets: [cora]
params: {epochs: 100, patience: 100, prognn.epochs: 5}
models: [mlp, gcn, gat, gcnii, h2gcn, fagcn, gprgnn, robustgcn, gcn-svd, gcn-jaccard, gnnguard, prognn, evenreg, evennet]
peak_memory: true
seeds: [15]
