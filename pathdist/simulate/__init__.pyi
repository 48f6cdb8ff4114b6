from .biopsies import BIOPSY_TERMS as BIOPSY_TERMS
from .biopsies import SimulatedBiopsy as SimulatedBiopsy
from .biopsies import simulate_biopsy as simulate_biopsy
from .biopsies import simulate_report as simulate_report
