"""How the search's loops are compiled."""

from numba import njit

compiled = njit(cache=True, nogil=True, error_model="numpy")

# For functions that allocate nothing. Counting references to their arguments' many arrays would
# take longer than their work.
inner = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"}, _nrt=False)
