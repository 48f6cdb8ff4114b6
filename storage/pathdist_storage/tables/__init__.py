"""Tables that people write: manifests, marks, classes and vocabularies."""
