"""The use cases. Each is given its dependencies, takes and returns domain objects, and knows no protobuf."""
