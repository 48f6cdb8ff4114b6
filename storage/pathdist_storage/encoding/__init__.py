"""How values become bytes: digests, declared variables, and fitted objects without pickle."""
