"""Runs stages on Dask: skips what the store has, and survives what goes wrong."""
