from .biopsies import BIOPSY_TERMS as BIOPSY_TERMS
from .biopsies import SimulatedBiopsy as SimulatedBiopsy
from .biopsies import simulate_biopsy as simulate_biopsy
from .biopsies import simulate_report as simulate_report
from .ct import CT_ORGANS as CT_ORGANS
from .ct import SimulatedCT as SimulatedCT
from .ct import simulate_ct as simulate_ct
from .mammograms import simulate_mammogram as simulate_mammogram
