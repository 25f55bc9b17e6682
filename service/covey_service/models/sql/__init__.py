"""A model as a SELECT statement."""
