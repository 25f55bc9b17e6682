"""Data generators and process fixtures that the tests and the benchmarks share."""
