from .splits import bootstrap_weights as bootstrap_weights
from .splits import patient_folds as patient_folds
from .splits import patient_holdouts as patient_holdouts
from .splits import percentile_interval as percentile_interval
