"""An expression matrix, in memory, on disk or in dask."""
