from ._annotate import annotate as annotate
from ._check import check as check
from ._evaluate.command import evaluate as evaluate
from ._labels import labels as labels
from ._link import link as link
from ._train import train as train
from ._vocabulary import vocabulary as vocabulary
