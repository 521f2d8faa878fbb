"""The search on pairs: an evasion attack on links and labelled edges by forward passes alone.

It works as the search on nodes does. One pass tries many moves that lie far apart, and each pair's
change of cost is credited to the moves near either of its ends. What differs is how moves are
proposed: a model of pairs can be asked about any pair, and so says itself which partners to try.

    search      The entry. It takes the flips in turn with all else that the attacker may choose.
    rounds      Rounds of moves, and what they keep.
    costs       A smooth cost for each scored pair, which stands in for the metric.
    proposals   The flips to try.
    new_rows    The features of new nodes, which the gradient attacks on pairs choose so too.
"""
