"""The groups of calls that `Client` inherits, one for each gRPC service that stores something."""
