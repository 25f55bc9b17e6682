"""Subspace clustering: clusters that are dense in a subset of the columns."""
