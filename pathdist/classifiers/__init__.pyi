from .bayes import sparse_weights as sparse_weights
