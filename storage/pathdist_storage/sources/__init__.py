"""Where input files are, on disk or S3, and what identifies them."""
