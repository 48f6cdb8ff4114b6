from . import intervals, multilabel
from .multilabel import TERM_METRICS as TERM_METRICS
from .multilabel import score_terms as score_terms
from .segmentation import MASK_METRICS as MASK_METRICS
from .segmentation import score_mask as score_mask
from .splits import bootstrap_weights as bootstrap_weights
from .splits import patient_folds as patient_folds
from .splits import patient_holdouts as patient_holdouts
from .splits import percentile_interval as percentile_interval
