"""The gRPC server and the in-process transport, which convert messages for the same operations."""
