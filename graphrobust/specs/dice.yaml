description: >
  DICE evasion on the citation graphs. For ogbn-arxiv, unpack OGB's download into ./ogbn_arxiv.
datasets:
  - cora
  - citeseer
  - acm
  - {dataset: pubmed, optional: true}
  - {dataset: ogbn_arxiv, optional: true, params: {hidden: 256, epochs: 1000, patience: 200, weight_decay: 0}}
attacks:
  - {method: dice, ratio: [0.4, 0.8, 1.2, 1.6]}
params: {order: 4}
models:
  - mlp
  - gcn
  - {model: gat, datasets: &small [cora, citeseer, acm, pubmed]}
  - {model: gcnii, datasets: [cora, citeseer, acm]}
  - {model: h2gcn, datasets: *small}
  - fagcn
  - gprgnn
  - robustgcn
  - gcn-svd
  - gcn-jaccard
  - gnnguard
  - evenreg
  - evennet
seeds: [15, 26, 37, 48, 59]
