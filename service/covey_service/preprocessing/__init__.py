"""Validation, encoding, scaling and imputation of a table, and its per-cluster statistics."""
