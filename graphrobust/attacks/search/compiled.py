"""How the search's loops are compiled."""

from graphrobust.compute.jit import jit

compiled = jit(nogil=True, error_model="numpy")

# For functions that allocate nothing. Counting references to their arguments' many arrays would
# take longer than their work.
inner = jit(nogil=True, error_model="numpy", fastmath={"contract"}, _nrt=False)
