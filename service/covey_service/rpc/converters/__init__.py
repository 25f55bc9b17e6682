"""Conversion between protobuf messages and the operations' domain objects, one module for each subject."""
