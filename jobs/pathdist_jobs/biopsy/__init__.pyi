from .annotation import annotate as annotate
from .evaluation import evaluate as evaluate
from .inputs import check as check
from .labelling import labels as labels
from .training import train as train
