"""Arrays in, arrays out. Nothing here knows of protobuf, gRPC, files or Dask."""
