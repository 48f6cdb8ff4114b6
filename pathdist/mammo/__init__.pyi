from . import clusters, comparison, detector, examples, froc, marks, provenance, tissue, training
from .clusters import Clusters as Clusters
from .clusters import find_clusters as find_clusters
from .froc import Sweep as Sweep
from .froc import sensitivity_at as sensitivity_at
from .froc import sweep_clusters as sweep_clusters
from .marks import Marks as Marks
from .marks import Spots as Spots
from .settings import MammoSettings as MammoSettings
from .tissue import Mammogram as Mammogram
