"""The methods: arrays in, arrays out. No paths, no Dask, no Zarr."""
