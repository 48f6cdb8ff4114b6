"""An image as another laboratory might have stained, scanned and saved it."""

import cv2
import numpy as np

from pathdist.biopsy.pixels import Image

# Optical density in red, green and blue of haematoxylin and eosin, by Ruifrok and Johnston.
STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])
STRENGTH_RANGE = 1.6  # a stain is up to this many times stronger or weaker
HUE_SPREAD = 0.06
GAMMA_RANGE = 1.2
MOST_BLUR = 1.6  # pixels
MOST_SHARPENING = 2.2
JPEG_QUALITIES = (35, 95)
_DENSITY_STEPS = 64  # densities are held in 8 bits, which keeps OpenCV on its fast paths


def varied(rgb: Image, rng: np.random.Generator) -> Image:
    """Return a copy with other stains, sharpness and compression. Nothing moves, so its regions hold."""
    copy = _restained(rgb, rng)
    kind = rng.random()
    if kind < 0.4:
        copy = np.asarray(cv2.GaussianBlur(copy, (0, 0), rng.uniform(0.4, MOST_BLUR)), np.uint8)
    elif kind < 0.75:
        amount, soft = (
            rng.uniform(0.5, MOST_SHARPENING),
            cv2.GaussianBlur(copy, (0, 0), rng.uniform(0.7, 2.5)),
        )
        copy = np.asarray(cv2.addWeighted(copy, 1 + amount, soft, -amount, 0), np.uint8)
    if rng.random() < 0.5:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(*JPEG_QUALITIES))]
        _, saved = cv2.imencode(".jpg", cv2.cvtColor(copy, cv2.COLOR_RGB2BGR), quality)
        copy = np.asarray(cv2.imdecode(saved, cv2.IMREAD_COLOR_RGB), np.uint8)
    return copy


def _restained(rgb: Image, rng: np.random.Generator) -> Image:
    """Unmix the optical density, and mix it again with other hues and strengths. Glass stays white."""
    usual = np.vstack([STAINS, np.cross(*STAINS)])
    strengths = STRENGTH_RANGE ** (rng.uniform(-1.5, 0.8) + rng.uniform(-0.5, 0.5, (3, 1)))
    other = strengths * (usual + rng.normal(0, HUE_SPREAD, (3, 3)))
    levels, gamma = np.arange(256), GAMMA_RANGE ** rng.uniform(-1, 1)
    to_density = -_DENSITY_STEPS * np.log(np.maximum(levels, 1) / 255)
    to_light = 255 * np.exp(-((levels / _DENSITY_STEPS) ** gamma))
    density = cv2.LUT(rgb, to_density.round().clip(0, 255).astype(np.uint8))
    mixed = cv2.transform(density, np.linalg.solve(usual, other).T)
    return np.asarray(cv2.LUT(mixed, to_light.round().astype(np.uint8)), np.uint8)
