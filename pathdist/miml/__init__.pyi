from . import attribution, bags, base, predictor
from .base import BagClassifier as BagClassifier
from .citation import CitationKNN as CitationKNN
from .ensemble import SMIMLGP as SMIMLGP
from .gp import GPMIML as GPMIML
from .routing import TermRouter as TermRouter
from .svm import MIMLSVM as MIMLSVM
from .svm import BagOfFeaturesSVM as BagOfFeaturesSVM
from .views import View as View
