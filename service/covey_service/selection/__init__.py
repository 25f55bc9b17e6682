"""Sweeps, the choice of k and tests for cluster structure."""
