"""Skin-like H&E fields with known regions, and reports that describe them."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from pathdist.settings import check_arguments, require

_WORDS = {
    "hyperkeratosis": (("hyperkeratosis", "compact hyperkeratosis"), ("角化过度", "角质层增厚")),
    "parakeratosis": (("parakeratosis", "focal parakeratosis"), ("角化不全", "灶性角化不全")),
    "acanthosis": (("acanthosis", "epidermal hyperplasia"), ("棘层肥厚", "棘层增厚")),
    "nevus cell nests": (("nests of naevus cells", "nevus cell nests"), ("痣细胞巢", "巢状痣细胞")),
    "basal hyperpigmentation": (("basal hyperpigmentation",), ("基底层色素增加", "基底层色素沉着")),
    "lymphocytic infiltration": (
        ("lymphocytic infiltrate", "infiltration by lymphocytes"),
        ("淋巴细胞浸润",),
    ),
    "horn cyst": (("horn cysts", "pseudohorn cysts"), ("角囊肿", "假性角囊肿")),
    "papillomatosis": (("papillomatosis",), ("乳头瘤样增生",)),
}
BIOPSY_TERMS = tuple(_WORDS)

# Optical density in red, green and blue of one unit of haematoxylin, eosin and melanin.
_STAINS = np.array([[0.70, 0.92, 0.33], [0.06, 0.88, 0.36], [0.42, 0.66, 0.92]], np.float32)
_FIELD = 384  # lengths are in pixels of a field whose shorter side is this long
_SUBPIXEL_BITS = 4


Side = Annotated[int, Field(ge=8)]
Map = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class SimulatedBiopsy:
    """A field that `simulate_biopsy` drew.

    Attributes
    ----------
    rgb : (rows, columns, 3)
        The 8-bit image.
    mask : (rows, columns)
        i + 1 where it shows ``BIOPSY_TERMS[i]``, else 0.

    Examples
    --------
    >>> mask = simulate_biopsy(["acanthosis"], rng=np.random.default_rng(0)).mask
    >>> BIOPSY_TERMS[mask.max() - 1]
    'acanthosis'
    """

    rgb: NDArray[np.uint8]
    mask: NDArray[np.uint8]


@check_arguments
def simulate_biopsy(
    terms: Collection[str], *, shape: tuple[Side, Side] = (384, 512), rng: np.random.Generator
) -> SimulatedBiopsy:
    """Draw an H&E field of glass, keratin, epidermis and dermis.

    Parameters
    ----------
    terms
        Those of `BIOPSY_TERMS` that it shows.
    shape
        (rows, columns), each at least 8. A larger field is a sharper one.
    rng
        The source of all that varies.

    Returns
    -------
    SimulatedBiopsy
        The image and its mask.

    Examples
    --------
    >>> simulate_biopsy(["horn cyst"], shape=(96, 128), rng=np.random.default_rng(0)).rgb.shape
    (96, 128, 3)
    """
    require(set(terms) <= set(_WORDS), "simulate_biopsy", "terms", f"be among {BIOPSY_TERMS}", terms)
    field = _Field(shape, rng)
    surface, granular, junction = _outlines(field, terms)
    _dermis(field, junction, terms)
    _epidermis(field, granular, junction, terms)
    _keratin(field, surface, granular, terms)
    if "horn cyst" in terms:
        _horn_cysts(field, granular, junction)
    return SimulatedBiopsy(field.photograph(), field.mask)


@check_arguments
def simulate_report(
    terms: Collection[str], *, language: Literal["en", "zh"] = "en", rng: np.random.Generator
) -> str:
    """Write a report that asserts some terms, denies a few others and, now and then, hedges on one.

    Parameters
    ----------
    terms
        Those of `BIOPSY_TERMS` that it asserts.
    language
        ``en`` for English or ``zh`` for Chinese.
    rng
        The source of the wording.

    Returns
    -------
    str
        The report.

    Examples
    --------
    >>> from pathdist.reports import find_terms
    >>> report = simulate_report(["acanthosis"], rng=np.random.default_rng(0))
    >>> [found.term for found in find_terms(report) if found.status == "present"]
    ['acanthosis']
    """
    require(set(terms) <= set(_WORDS), "simulate_report", "terms", f"be among {BIOPSY_TERMS}", terms)
    chinese = language == "zh"
    words = {term: str(rng.choice(spellings[chinese])) for term, spellings in _WORDS.items()}
    seen = [words[term] for term in BIOPSY_TERMS if term in terms]
    shuffled = [BIOPSY_TERMS[index] for index in rng.permutation(len(words))]
    others = [words[term] for term in shuffled if term not in terms]
    hedged = [others.pop()] if others and rng.random() < 0.2 else []
    denied = others[: rng.integers(3)]
    statements: list[tuple[list[str], tuple[str, str], tuple[str, ...]]]
    if chinese:
        sentences = ["皮肤组织一块。"]
        statements = [
            (seen, ("、", "及"), ("镜下见{}。", "可见{}。")),
            (denied, ("、", "或"), ("未见{}。", "未见明显{}。")),
            (hedged, ("", ""), ("可疑{}。", "不除外{}。")),
        ]
    else:
        sentences = [f"Skin, {rng.choice(['punch', 'shave', 'excisional'])} biopsy."]
        statements = [
            (seen, (", ", " and "), ("Sections show {}.", "The specimen shows {}.")),
            (denied, (", ", " or "), ("No {} seen.", "There is no evidence of {}.")),
            (hedged, ("", ""), ("Possible {}.", "Cannot exclude {}.")),
        ]
    for items, (comma, last), frames in statements:
        if items:
            listed = last.join(filter(None, [comma.join(items[:-1]), items[-1]]))
            sentences.append(str(rng.choice(frames)).format(listed))
    return ("" if chinese else " ").join(sentences)


class _Field:
    """Stain amounts to paint on, in coordinates that do not depend on the size in pixels."""

    def __init__(self, shape: tuple[int, int], rng: np.random.Generator) -> None:
        self.shape, self.rng = shape, rng
        self.scale = min(shape) / _FIELD
        self.height, self.width = shape[0] / self.scale, shape[1] / self.scale
        self.y = (np.arange(shape[0], dtype=np.float32) / self.scale)[:, None]
        self.x = np.arange(shape[1], dtype=np.float32) / self.scale
        self.haematoxylin, self.eosin, self.melanin = np.zeros((3, *shape), np.float32)
        self.mask = np.zeros(shape, np.uint8)

    def noise(self, tall: float, wide: float) -> Map:
        """Smooth noise of about unit variance, whose grain has the given size."""
        grid = self.rng.standard_normal((int(self.height / tall) + 2, int(self.width / wide) + 2), np.float32)
        return np.asarray(cv2.resize(grid, self.shape[::-1], interpolation=cv2.INTER_CUBIC), np.float32)

    def wave(self, length: float) -> Map:
        """Smooth noise along the width."""
        grid = self.rng.standard_normal((1, int(self.width / length) + 2), np.float32)
        return np.asarray(cv2.resize(grid, (self.shape[1], 1), interpolation=cv2.INTER_CUBIC)[0], np.float32)

    def fill(self, where: NDArray[np.bool_], haematoxylin: Any, eosin: Any, term: str | None = None) -> None:
        np.copyto(self.haematoxylin, haematoxylin, where=where, casting="unsafe")
        np.copyto(self.eosin, eosin, where=where, casting="unsafe")
        self.melanin[where] = 0
        self.mark(where, term)

    def mark(self, where: NDArray[np.bool_], term: str | None) -> None:
        self.mask[where] = BIOPSY_TERMS.index(term) + 1 if term else 0

    def cells(
        self, where: NDArray[np.bool_], spacing: float, radii: tuple[float, float], stain: float, *,
        angle: float = 0, spread: float = 180, halo: float = 0, jitter: float = 0.3,
    ) -> None:  # fmt: skip
        """Scatter nuclei over a jittered lattice. ``halo`` is the eosin of the cytoplasm round each."""
        y, x = np.mgrid[0 : self.height : spacing * 0.87, 0 : self.width : spacing]
        x[::2] += spacing / 2
        lattice = np.stack([y, x], -1).reshape(-1, 2)
        points = (lattice + self.rng.normal(0, jitter * spacing, lattice.shape)) * self.scale
        points = points[((points >= 0) & (points < self.shape)).all(axis=1)]
        points = points[where[tuple(points.astype(int).T)]]
        fine = 2**_SUBPIXEL_BITS
        sizes = self.rng.uniform(0.75, 1.25, (len(points), 2)) * radii * self.scale * fine
        angles = angle + self.rng.uniform(-spread, spread, len(points))
        stains = stain * self.rng.uniform(0.7, 1.25, len(points))
        for point, (long, short), turn, amount in zip(points * fine, sizes, angles, stains, strict=True):
            centre = int(point[1]), int(point[0])
            if halo:
                rim = (int(1.6 * long), int(1.6 * short))
                cv2.ellipse(self.eosin, centre, rim, turn, 0, 360, halo, -1, shift=_SUBPIXEL_BITS)
            axes = (int(long), int(short))
            cv2.ellipse(self.haematoxylin, centre, axes, turn, 0, 360, amount, -1, shift=_SUBPIXEL_BITS)

    def oval(self, y: float, x: float, tall: float, wide: float) -> Map:
        """Distance from a centre, 1 on the oval's edge."""
        return np.sqrt(((self.y - y) / tall) ** 2 + ((self.x - x) / wide) ** 2, dtype=np.float32)

    def places(self, count: int) -> list[tuple[float, int]]:
        """Spread-out positions along the width, with their columns."""
        shares = (np.arange(count) + self.rng.uniform(0.3, 0.7, count)) / count
        return [(float(share * self.width), int(share * self.shape[1])) for share in shares]

    def photograph(self) -> NDArray[np.uint8]:
        """Beer-Lambert, with this slide's own strength of each stain, the lens's blur and sensor noise."""
        grain = 1 + 0.16 * self.noise(1.1, 1.1)
        amounts = cv2.merge([self.haematoxylin * grain, self.eosin, self.melanin * grain])
        density = cv2.transform(amounts, -(_STAINS * self.rng.uniform(0.88, 1.12, (3, 1))).T)
        light = cv2.GaussianBlur(cv2.exp(np.minimum(density, 0)), (0, 0), max(0.55, 0.3 * self.scale))
        light = light + 0.006 * self.rng.standard_normal((*self.shape, 1), np.float32)
        return np.asarray(cv2.convertScaleAbs(light, alpha=self.rng.uniform(241, 249)), np.uint8)


def _outlines(field: _Field, terms: Collection[str]) -> tuple[Map, Map, Map]:
    """The depth, along the width, of the surface, of the living epidermis and of the dermis."""
    rng = field.rng
    granular = rng.uniform(92, 112) + 5 * field.wave(170)
    granular += rng.uniform(-0.05, 0.05) * (field.x - field.width / 2)
    folds = np.zeros_like(granular)
    if "papillomatosis" in terms:
        folds = rng.uniform(22, 30) * np.sin(field.x / rng.uniform(11, 15) + 0.6 * field.wave(120))
    ridges = 1 - (0.5 + 0.5 * np.sin(field.x / rng.uniform(8, 11) + 0.9 * field.wave(90))) ** 2
    if "acanthosis" in terms:
        living = rng.uniform(68, 85) + ridges * (rng.uniform(35, 50) + 7 * field.wave(60))
    else:
        living = rng.uniform(27, 35) + ridges * (13 + 3 * field.wave(60))
    keratin = rng.uniform(44, 60) if "hyperkeratosis" in terms else rng.uniform(9, 13)
    keratin += 14 * ("parakeratosis" in terms and "hyperkeratosis" not in terms)
    surface = granular + 0.75 * folds - keratin * (1 + 0.07 * field.wave(30))
    surface -= 6 * ("papillomatosis" in terms)
    return surface, granular + folds, granular + 0.8 * folds + living


def _dermis(field: _Field, junction: Map, terms: Collection[str]) -> None:
    rng, dermis = field.rng, field.y >= junction
    depth = np.clip((field.y - junction) / 90, 0, 1)
    bundles = field.noise(2.6, 13) + 0.7 * field.noise(4, 5)
    collagen = np.clip(1.6 * bundles + 1.7, 0, 1)
    field.fill(dermis, 0.05 * collagen, 0.07 + collagen * (0.33 + 0.2 * depth + 0.05 * bundles))
    field.cells(dermis, 21, (2.9, 0.8), 1.1, spread=40, jitter=0.6)
    for x, column in field.places(3):
        vessel = field.oval(junction[column] + rng.uniform(30, 170), x, rng.uniform(4, 7), rng.uniform(7, 15))
        field.fill(dermis & (vessel < 1.3), 0.12, 0.6)
        field.cells(dermis & (vessel < 1.5), 5, (2.2, 0.9), 1.2, spread=30)
        field.fill(dermis & (vessel < 0.9), 0, 0.03)
    nests = "nevus cell nests" in terms
    if "lymphocytic infiltration" in terms:
        middle = junction.mean() + (115 if nests else rng.uniform(50, 75))
        x, reach = field.width * rng.uniform(0.35, 0.65), field.width * rng.uniform(0.3, 0.5)
        band = field.oval(middle, x, 48, reach)
        band += 0.1 * field.noise(22, 22)
        core = dermis & (band < 1)
        field.fill(core, 0.14, 0.75 * field.eosin, "lymphocytic infiltration")
        field.cells(core, 4.1, (1.4, 1.35), 1.75)
        field.cells(dermis & (band < 1.3), 9, (1.4, 1.35), 1.75, jitter=0.6)
    if nests:
        edge = 0.07 * field.noise(9, 9)
        for x, column in field.places(max(2, round(field.width / 85))):
            y = junction[column] + rng.uniform(32, 50)
            nest = field.oval(y, x, rng.uniform(20, 28), rng.uniform(26, 36)) + edge
            field.fill(dermis & (nest < 1.07), 0.01, 0.08)
            field.fill(dermis & (nest < 1), 0.24, 0.24, "nevus cell nests")
            field.melanin[dermis & (nest < 1)] = rng.uniform(0.12, 0.3)
            field.cells(dermis & (nest < 0.93), 5.8, (2.0, 1.8), 0.95, jitter=0.18)


def _epidermis(field: _Field, granular: Map, junction: Map, terms: Collection[str]) -> None:
    living = (field.y >= granular) & (field.y < junction)
    depth = (field.y - granular) / (junction - granular)
    mottle = field.noise(3, 3)
    field.fill(living, 0.17 + 0.15 * depth + 0.02 * mottle, 0.56 - 0.08 * depth + 0.04 * mottle)
    if "acanthosis" in terms:
        field.mark(living, "acanthosis")
    if "papillomatosis" in terms:
        field.mark(living & (field.y < granular.mean() + 15), "papillomatosis")
    basal = living & (field.y > junction - 8)
    spinous = living & ~basal & (field.y > granular + 6)
    field.cells(spinous, 8, (2.1, 1.7), 0.85, spread=50, halo=0.38, jitter=0.17)
    field.cells(living & (field.y < granular + 5), 4.5, (2.6, 0.7), 1.05, spread=15)
    field.cells(basal & (field.y < junction - 1.5), 4.2, (2.2, 1.2), 1.2, angle=90, spread=20, jitter=0.15)
    if "basal hyperpigmentation" in terms:
        band = living & (field.y > junction - 15)
        field.melanin[band] = (np.clip((field.y - junction + 16) / 11, 0, 1) * (1.05 + 0.22 * mottle))[band]
        field.mark(band, "basal hyperpigmentation")
    else:
        field.melanin[basal] = field.rng.uniform(0, 0.12)


def _keratin(field: _Field, surface: Map, granular: Map, terms: Collection[str]) -> None:
    keratin = (field.y >= surface) & (field.y < granular)
    layers = np.sin((field.y - granular) * 1.5 + 1.3 * field.noise(7, 16))
    if "hyperkeratosis" in terms:
        field.fill(keratin, 0.02, 0.8 + 0.17 * layers - 0.5 * (layers < -0.96), "hyperkeratosis")
    else:
        field.fill(keratin, 0.05 * (layers > 0), 0.08 + 0.55 * np.clip(layers + 0.2, 0, 1))
    if "parakeratosis" in terms:
        middle, reach = field.width * field.rng.uniform(0.3, 0.7), field.width * field.rng.uniform(0.22, 0.3)
        mound = keratin & (np.abs(field.x - middle + 6 * field.noise(6, 40)) < reach)
        field.fill(mound, 0.12, 0.95 + 0.08 * layers, "parakeratosis")
        field.cells(mound, 5.2, (2.7, 0.7), 1.6, spread=12)


def _horn_cysts(field: _Field, granular: Map, junction: Map) -> None:
    wobble = field.noise(14, 14)
    for x, column in field.places(max(2, round(field.width / 190))):
        radius = field.rng.uniform(25, 33)
        y = max(granular[column] + radius + 12, junction[column] - radius)
        cyst = field.oval(y, x, radius, radius * field.rng.uniform(1, 1.25)) + 0.03 * wobble
        wall = (cyst < 1.36) & (field.y > granular + 4)
        field.fill(wall, 0.26, 0.52)
        field.cells(wall & (cyst < 1.3), 5.2, (2, 1.4), 1.0, jitter=0.18)
        rings = np.sin(cyst * radius * 1.4 + 1.5 * wobble)
        field.fill(cyst < 1.05, 0.65, 0.6)
        field.fill(cyst < 1, 0.02, 0.42 + 0.36 * rings, "horn cyst")
