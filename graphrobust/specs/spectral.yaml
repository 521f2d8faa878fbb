description: >
  A sweep over φ, with each filter tested on the opposite graph: EvenNet's even filter against the full-order
  ones of GPRGNN and, on the same matrix, of EvenReg without its penalty.
datasets:
  - {<<: &graph {dataset: csbm, nodes: 3000, features: 100, degree: 5}, name: 0.75 to -0.75, phi: 0.75, phi_test: -0.75}
  - {<<: *graph, name: 0.5 to -0.5, phi: 0.5, phi_test: -0.5}
  - {<<: *graph, name: 0.25 to -0.25, phi: 0.25, phi_test: -0.25}
  - {<<: *graph, name: -0.25 to 0.25, phi: -0.25, phi_test: 0.25}
  - {<<: *graph, name: -0.5 to 0.5, phi: -0.5, phi_test: 0.5}
  - {<<: *graph, name: -0.75 to 0.75, phi: -0.75, phi_test: 0.75}
models:
  - evennet
  - gprgnn
  - {model: evenreg, name: full-order, params: {odd_penalty: 0}}
spectrum: true
seeds: [15, 26, 37, 48, 59]
