"""Short rules that describe clusters, with their precision and recall."""
