"""The conversion of a user's table to typed columns."""
