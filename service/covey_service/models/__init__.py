"""The fitted pipeline as a domain object: how it is built, serialized, stored and found."""
