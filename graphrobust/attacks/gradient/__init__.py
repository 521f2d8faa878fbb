"""What PGD, MinMax, PRBCD and GRBCD share.

`objective` is a model's loss as a function of the edges, and `relaxation` turns flips into weights
that a gradient can move. `projected_ascent` steps all pairs at once, with the factored gradient of
`pair_gradient` and `taped_adjacency`. `random_blocks` looks at a sample of the pairs instead.
"""
