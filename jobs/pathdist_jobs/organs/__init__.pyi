from ._annotate import annotate as annotate
from ._check import check as check
from ._evaluate.command import evaluate as evaluate
from ._train import train as train
