"""The store of intermediates: shards, their index, maintenance and erasure."""
