"""Dask: the runner, one job package per task, the command line and reports."""
