"""The layers of the skin, and the terms that change a layer."""

import numpy as np
from numpy.typing import NDArray

from pathdist.simulate import lesions
from pathdist.simulate.canvas import Canvas, Map
from pathdist.simulate.findings import Findings

_EXTRA_GRANULAR = 15  # the depth that hypergranulosis adds


def paint_skin(canvas: Canvas, findings: Findings, fields: int = 1) -> None:
    """Paint glass, keratin, epidermis and dermis, from the top down, on a canvas so many ``fields`` long."""
    surface, granular, junction = _outlines(canvas, findings, fields)
    _dermis(canvas, junction, vessels=3 * fields)
    if "thin spinous layer" in findings:
        _solar_elastosis(canvas, junction, findings.degree("thin spinous layer"))
    nests = findings.columns("nevus cell nests")
    for stretch in findings.stretches("lymphocytic infiltration"):
        lesions.infiltrate(canvas, stretch, junction, nests)
    for stretch in findings.stretches("nevus cell nests"):
        lesions.nevus_nests(canvas, stretch, junction)
    occupied = nests | findings.columns("lymphocytic infiltration")
    for stretch in findings.stretches("retraction space"):
        lesions.retracted_islands(canvas, stretch, junction, occupied)
    _epidermis(canvas, findings, granular, junction)
    _keratin(canvas, findings, surface, granular)
    for stretch in findings.stretches("follicular plug"):
        lesions.follicular_plugs(canvas, stretch, surface, granular, junction)
    for stretch in findings.stretches("horn cyst"):
        lesions.horn_cysts(canvas, stretch, granular, junction)
    for stretch in findings.stretches("munro microabscess"):
        lesions.munro_microabscesses(canvas, stretch, granular)


def _outlines(canvas: Canvas, findings: Findings, fields: int) -> tuple[Map, Map, Map]:
    """The depth, along the width, of the surface, of the living epidermis and of the dermis."""
    rng, x, wave = canvas.rng, canvas.x, canvas.wave
    granular = rng.uniform(92, 112) + 5 * wave(170)
    granular += rng.uniform(-0.05, 0.05) / fields * (x - canvas.width / 2)
    folds = findings.blend(
        "papillomatosis",
        lambda: rng.uniform(22, 30) * np.sin(x / rng.uniform(11, 15) + 0.6 * wave(120)),
        lambda: 0,
    )
    ridges = 1 - (0.5 + 0.5 * np.sin(x / rng.uniform(8, 11) + 0.9 * wave(90))) ** 2
    unthinned = findings.blend(
        "acanthosis",
        lambda: rng.uniform(68, 85) + ridges * (rng.uniform(35, 50) + 7 * wave(60)),
        lambda: rng.uniform(27, 35) + ridges * (13 + 3 * wave(60)),
    )
    # An atrophic epidermis has lost its rete ridges too.
    living = findings.blend("thin spinous layer", lambda: rng.uniform(17, 20) + ridges, lambda: unthinned)
    living += _EXTRA_GRANULAR * findings.degree("hypergranulosis")

    def thin_keratin() -> Map:
        depth = rng.uniform(9, 13)
        return np.asarray(findings.blend("parakeratosis", lambda: depth + 14, lambda: depth), np.float32)

    keratin = findings.blend("hyperkeratosis", lambda: rng.uniform(44, 60), thin_keratin)
    surface = granular + 0.75 * folds - keratin * (1 + 0.07 * wave(30))
    surface -= 6 * findings.degree("papillomatosis")
    return surface, granular + folds, granular + 0.8 * folds + living


def _dermis(canvas: Canvas, junction: Map, vessels: int) -> None:
    rng, dermis = canvas.rng, canvas.y >= junction
    depth = np.clip((canvas.y - junction) / 90, 0, 1)
    bundles = canvas.noise(2.6, 13) + 0.7 * canvas.noise(4, 5)
    collagen = np.clip(1.6 * bundles + 1.7, 0, 1)
    canvas.fill(dermis, 0.05 * collagen, 0.07 + collagen * (0.33 + 0.2 * depth + 0.05 * bundles))
    canvas.cells(dermis, 21, (2.9, 0.8), 1.1, spread=40, jitter=0.6)
    for x, column in canvas.places(vessels, canvas.whole):
        y = junction[column] + rng.uniform(30, 170)
        vessel = canvas.oval(y, x, rng.uniform(4, 7), rng.uniform(7, 15))
        canvas.fill(dermis & (vessel < 1.3), 0.12, 0.6)
        canvas.cells(dermis & (vessel < 1.5), 5, (2.2, 0.9), 1.2, spread=30)
        canvas.fill(dermis & (vessel < 0.9), 0, 0.03)


def _solar_elastosis(canvas: Canvas, junction: Map, degree: Map) -> None:
    """The grey-blue band under sun-damaged, atrophic skin. Thinness alone is hard to learn from few cases."""
    below = canvas.y - junction
    band = (below > 7) & (below < degree * (60 + 6 * canvas.noise(20, 30)))
    fibres = canvas.noise(2, 5)
    canvas.fill(band, 0.25 + 0.05 * fibres, 0.08 + 0.02 * fibres)
    canvas.cells(band, 21, (2.9, 0.8), 1.1, spread=40, jitter=0.6)


def _epidermis(canvas: Canvas, findings: Findings, granular: Map, junction: Map) -> None:
    y = canvas.y
    living = (y >= granular) & (y < junction)
    depth = (y - granular) / (junction - granular)
    mottle = canvas.noise(3, 3)
    canvas.fill(living, 0.17 + 0.15 * depth + 0.02 * mottle, 0.56 - 0.08 * depth + 0.04 * mottle)
    for term in ("acanthosis", "thin spinous layer"):
        canvas.mark(living & findings.columns(term), term)
    papillae = living & (y < granular.mean() + 15)
    canvas.mark(papillae & findings.columns("papillomatosis"), "papillomatosis")
    basal = living & (y > junction - 8)
    spinous = living & ~basal & (y > granular + 6)
    canvas.cells(spinous, 8, (2.1, 1.7), 0.85, spread=50, halo=0.38, jitter=0.17)
    granules = living & (y < granular + 5) & ~findings.columns("absent granular layer")
    canvas.cells(granules, 4.5, (2.6, 0.7), 1.05, spread=15)
    canvas.cells(basal & (y < junction - 1.5), 4.2, (2.2, 1.2), 1.2, angle=90, spread=20, jitter=0.15)
    if "hypergranulosis" in findings:
        thickness = (5 + _EXTRA_GRANULAR + 2 * canvas.wave(14)) * findings.degree("hypergranulosis")
        _thick_granular_layer(canvas, living & ~basal & (y < granular + thickness))
    if "absent granular layer" in findings:
        thickness = np.minimum(24, 0.42 * (junction - granular)) * findings.degree("absent granular layer")
        _pallor(canvas, living & (y < granular + thickness), mottle)

    if not findings.columns("basal hyperpigmentation").all():
        canvas.melanin[basal] = canvas.rng.uniform(0, 0.12)
    # Changes of the basal layer must leave some of a thin epidermis to be seen.
    deepest = living & (y > junction - 15 + 7 * findings.degree("thin spinous layer"))
    pigmented = deepest & findings.columns("basal hyperpigmentation")
    melanin = np.clip((y - junction + 16) / 11, 0, 1) * (1.05 + 0.22 * mottle)
    canvas.melanin[pigmented] = melanin[pigmented]
    canvas.mark(pigmented, "basal hyperpigmentation")
    if "basal liquefaction degeneration" in findings:
        _vacuoles(canvas, findings, deepest | (~living & (np.abs(y - junction) < 5)), junction)


def _thick_granular_layer(canvas: Canvas, layer: NDArray[np.bool_]) -> None:
    """Rows of flat cells, dark with keratohyalin."""
    canvas.fill(layer, 0.62 + 0.22 * canvas.noise(1.2, 1.6), 0.6, "hypergranulosis")
    canvas.cells(layer, 4.6, (3.2, 0.9), 1.5, spread=12, jitter=0.2)


def _pallor(canvas: Canvas, layer: NDArray[np.bool_], mottle: Map) -> None:
    """Pale, swollen cells reach the keratin with no granules between, as in psoriasis."""
    canvas.fill(layer, 0.07, 0.2 + 0.04 * mottle, "absent granular layer")
    canvas.cells(layer, 8, (2.1, 1.5), 0.5, spread=25, halo=0.1, jitter=0.17)


def _vacuoles(canvas: Canvas, findings: Findings, interface: NDArray[np.bool_], junction: Map) -> None:
    """Clear vacuoles blur the junction, with a few colloid bodies under it."""
    term = "basal liquefaction degeneration"
    # Where the basal layer is also pigmented, stretches of it are spared to show that.
    spared = findings.columns("basal hyperpigmentation") & (np.sin(canvas.x / 25) > 0.4)
    columns = findings.columns(term) & ~spared
    damaged = interface & columns
    canvas.fill(damaged, 0.28, 0.5, term)
    canvas.cells(damaged, 6.5, (2.3, 2.1), 0.001, halo=0.03, jitter=0.2)
    canvas.cells(damaged, 8, (1.4, 1.2), 1.4, jitter=0.4)
    canvas.cells(columns & (np.abs(canvas.y - junction - 9) < 4), 17, (1.9, 1.8), 0.1, halo=1.25, jitter=0.5)


def _keratin(canvas: Canvas, findings: Findings, surface: Map, granular: Map) -> None:
    keratin = (canvas.y >= surface) & (canvas.y < granular)
    layers = np.sin((canvas.y - granular) * 1.5 + 1.3 * canvas.noise(7, 16))
    canvas.fill(keratin, 0.05 * (layers > 0), 0.08 + 0.55 * np.clip(layers + 0.2, 0, 1))
    compact = keratin & findings.columns("hyperkeratosis")
    canvas.fill(compact, 0.02, 0.8 + 0.17 * layers - 0.5 * (layers < -0.96), "hyperkeratosis")
    for stretch in findings.stretches("parakeratosis"):
        middle = stretch.at(canvas.rng.uniform(0.3, 0.7))
        reach = stretch.width * canvas.rng.uniform(0.22, 0.3)
        mound = keratin & (np.abs(canvas.x - middle + 6 * canvas.noise(6, 40)) < reach)
        canvas.fill(mound, 0.12, 0.95 + 0.08 * layers, "parakeratosis")
        canvas.cells(mound, 5.2, (2.7, 0.7), 1.6, spread=12)
