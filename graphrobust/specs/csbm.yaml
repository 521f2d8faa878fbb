description: >
  Training on one cSBM graph and testing on another, whose homophily is the same or the opposite.
  Each setting is named by the φ of training and of testing.
datasets:
  - {<<: &paper {dataset: csbm, nodes: 3000, features: 2000, degree: 5, feature_strength: 0.385},
     name: 0.75 to 0.75, phi: 0.75, phi_test: 0.75, params: {dropout: 0.7}}
  - {<<: *paper, name: 0.75 to -0.75, phi: 0.75, phi_test: -0.75, params: {dropout: 0.7}}
  - {<<: *paper, name: 0.5 to 0.5, phi: 0.5, phi_test: 0.5}
  - {<<: *paper, name: 0.5 to -0.5, phi: 0.5, phi_test: -0.5}
  - {<<: *paper, name: -0.5 to -0.5, phi: -0.5, phi_test: -0.5}
  - {<<: *paper, name: -0.5 to 0.5, phi: -0.5, phi_test: 0.5}
  - {<<: *paper, name: -0.75 to -0.75, phi: -0.75, phi_test: -0.75, params: {dropout: 0.7}}
  - {<<: *paper, name: -0.75 to 0.75, phi: -0.75, phi_test: 0.75, params: {dropout: 0.7}}
params: {epochs: 1000, patience: 200}
models: [mlp, gcn, gat, gcnii, h2gcn, fagcn, gprgnn, evenreg, evennet]
spectrum: true
seeds: [15, 26, 37, 48, 59]
