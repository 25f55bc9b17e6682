"""Persistence of models, data sets and jobs, in a directory or an S3 bucket."""
