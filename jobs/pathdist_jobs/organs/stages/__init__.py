"""Everything of this task that runs on a worker."""
