"""The training distribution, and the comparison of a batch with it."""
