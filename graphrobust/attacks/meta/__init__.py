"""Meta-gradients: what a flip does to a model that is trained afterwards.

Metattack takes `surrogate_gradient` through the `inner_training` of a linear GCN, in one of two
`training_forms`, or `linearised_victim` when it is aimed at a model. Meta-PGD takes
`unrolled_training` through a `replica` of the model itself.
"""
