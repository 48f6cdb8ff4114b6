from .annotation import annotate as annotate
from .evaluation import evaluate as evaluate
from .inputs import check as check
from .training import train as train
from .training import update as update
