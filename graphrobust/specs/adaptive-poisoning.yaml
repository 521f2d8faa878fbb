description: >
  Transferred against adaptive poisoning on Cora at 0.1. Every attack knows the test labels, and
  every figure is of a model trained afresh, from a seed that the attack never saw.
datasets: [cora]
attacks:
  - {name: transferred, method: metattack, ratio: 0.1, params: {true_labels: true}}
  - name: aimed-metattack
    method: metattack
    aim: adaptive
    ratio: 0.1
    params: {true_labels: true, flips_per_step: 5}
  - {method: meta-pgd, aim: adaptive, ratio: 0.1, params: {true_labels: true}}
  - {method: search, threat: poisoning, aim: adaptive, ratio: 0.1, params: {true_labels: true}}
models:
  - gcn
  - gcn-jaccard
  - gcn-svd
  - gnnguard
  - gprgnn
  - evennet
  - {name: evennet-0.5, model: evennet, params: {alpha: 0.5}}
seeds: [15, 26, 37, 48, 59]
