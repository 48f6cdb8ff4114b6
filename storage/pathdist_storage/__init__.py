"""Files: manifests, image readers, the Zarr store, models and results."""
