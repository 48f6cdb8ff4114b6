"""Results in the formats that clinicians' tools open. Each writer returns bytes."""
