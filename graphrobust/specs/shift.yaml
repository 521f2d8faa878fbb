description: >
  Trains on the nodes at one end of homophily and tests on the other end, on two homophilic and two
  heterophilic graphs. Validation is on the training side.
datasets:
  - {dataset: cora, name: cora down, split: "shift:homophily"}
  - {dataset: citeseer, name: citeseer down, split: "shift:homophily"}
  - {dataset: chameleon-filtered, name: chameleon down, split: "shift:homophily"}
  - {dataset: actor, name: actor down, split: "shift:homophily"}
  - {dataset: cora, name: cora up, split: "shift:homophily:low-to-high"}
  - {dataset: chameleon-filtered, name: chameleon up, split: "shift:homophily:low-to-high"}
models: [mlp, gcn, gprgnn, evennet]
tune: default
tune_on: first-seed
seeds: [15, 26, 37, 48, 59]
