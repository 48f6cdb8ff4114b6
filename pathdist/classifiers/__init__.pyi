from .bayes import sparse_weights as sparse_weights
from .trees import BoostedTrees as BoostedTrees
from .trees import boost_trees as boost_trees
