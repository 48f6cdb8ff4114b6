from . import bayes, trees
from .arvm import ARVM as ARVM
from .rvm import RVM as RVM
from .svm import IncrementalSVM as IncrementalSVM
