from . import patches, planes, planning, refining, sites, training, trees, voting
from .forest import NeighbourhoodForest as NeighbourhoodForest
from .geometry import Scan as Scan
from .layout import Organs as Organs
from .planning import Truth as Truth
from .segmenter import Segmentation as Segmentation
from .segmenter import Segmenter as Segmenter
from .settings import OrgansSettings as OrgansSettings
from .training import train as train
