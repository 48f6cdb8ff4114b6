from .multilabel import TERM_METRICS as TERM_METRICS
from .multilabel import calibration_sums as calibration_sums
from .multilabel import mean_defined as mean_defined
from .multilabel import score_terms as score_terms
from .splits import bootstrap_weights as bootstrap_weights
from .splits import patient_folds as patient_folds
from .splits import patient_holdouts as patient_holdouts
from .splits import percentile_interval as percentile_interval
