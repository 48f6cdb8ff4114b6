from . import calibration, description, fields, lesions, quality, rule, tiles, variation
from .description import Description as Description
from .description import describe as describe
from .description import region_features as region_features
from .ncut import normalized_cut as normalized_cut
from .settings import BiopsySettings as BiopsySettings
from .settings import FeatureSettings as FeatureSettings
from .settings import RegionSettings as RegionSettings
from .tissue import in_bag as in_bag
from .tissue import tissue_mask as tissue_mask
