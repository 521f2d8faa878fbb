"""The search: an evasion attack that needs only a model's forward passes, and no gradient.

A gradient at weight 0 predicts a whole flip badly. A forward pass has no such error, and it can
test many flips at once, since each acts mostly on its own neighbourhood. So the search repeats:

1. Propose flips that a cheap learned model of their effects expects to do harm.
2. Run the victim with them, and attribute each node's change of loss to the nearest proposal.
3. Accept those that pay most for their share of the budget, and teach the effect model.

The effect model only chooses what to try. Where the model's layers can be traced, exact local
updates take the place of all three steps. The result is always the best graph that the victim was
really run on, by the metric itself. Effort is counted in *passes*, which are runs of the victim.

    many_nodes      The entry for a metric of many nodes. It takes the two below in turn.
      flips           Chooses between the next two, and fills the budget.
      local_annealing Annealing by `local_moves`, which `local_updates` judge after `tracing`.
      annealing       Annealing by forward passes.
      feature_edits   Coordinate descent over the nodes' features.
      new_nodes       Takes flips and edits in turn with the two below.
      new_links       Plans the new nodes' links, and changes them in groups.
      new_rows        Their features, which follow a gradient too if the model has one.
    single_target   The entry for one target: greedy flips with swaps, and `feature_edits`.
    edge_values     Chooses what new edges carry, in turn with either entry.

    proposals       Draws the moves of `annealing`, with `suggestions` from a PyG model's gradient.
    moves           What such a move is, how moves are kept apart, and which one caused what.
    effect_model    Predicts what one flip does to the logits near it.
    probing         Learns how the victim responds from random changes, once for all targets.

    objective       The value to lower, and the smooth loss for each node that stands in for it.
    search_space    The nodes, the budget and the allowed changes.
    neighbourhoods  The part of a large graph that a search can keep to.
    random_models   Holds a victim's noise still, so that two graphs can be compared.
    evaluator       Runs the victim, counts the passes and keeps the best changes.

Throughout, a flip is an integer key of `AdjacencyLists`, and nodes are numbered as in the
`SearchSpace`. *Logits* are the victim's outputs on the common scale of `LogitScale`. A node's
*margin* is its label's logit less that of its *rival*, the best other class. The *counted* nodes
are those that can change the objective.
"""
