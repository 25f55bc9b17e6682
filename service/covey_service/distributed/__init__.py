"""The optional Dask executor. This package is imported only if the server has a `--scheduler`."""
