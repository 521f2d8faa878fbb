description: >
  The poisoning benchmark on the graphs that the EvenNet authors published.
  ProGNN takes most of the time: leave it out with --without prognn.
datasets: [cora, citeseer, acm]
attacks:
  - {method: metattack, ratio: 0.2, threat: poisoning, from: "evennet/Meta_{dataset}_20_{run}.pt"}
  - {method: minmax, ratio: 0.2, threat: poisoning, from: "evennet/MM_{dataset}_20_{run}.pt"}
models:
  - mlp
  - gcn
  - gat
  - gcnii
  - h2gcn
  - fagcn
  - gprgnn
  - robustgcn
  - gcn-svd
  - gcn-jaccard
  - gnnguard
  - {model: prognn, tune: false, params: {shrink_every: 25}, datasets: [cora, citeseer]}
  - evenreg
  - evennet
tune: default
seeds: [15, 26, 37, 48, 59]  # each published graph belongs to one of these splits, in this order
