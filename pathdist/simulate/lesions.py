"""The terms that add a structure to the skin. Each function paints one stretch."""

import numpy as np
from numpy.typing import NDArray

from pathdist.simulate.canvas import Canvas, Map
from pathdist.simulate.findings import Stretch


def _spaced(canvas: Canvas, stretch: Stretch, spacing: float) -> list[tuple[float, int]]:
    """Positions about ``spacing`` apart: at least two, unless they would overlap."""
    return canvas.places(max(1 + (stretch.width > spacing), round(stretch.width / spacing)), stretch)


def infiltrate(canvas: Canvas, stretch: Stretch, junction: Map, nests: NDArray[np.bool_]) -> None:
    """A band of lymphocytes, under any ``nests`` in its columns."""
    rng, dermis, columns = canvas.rng, canvas.y >= junction, stretch.beyond(canvas.x) == 0
    middle = junction[columns].mean() + (115 if nests[columns].mean() > 0.5 else rng.uniform(50, 75))
    x, reach = stretch.at(rng.uniform(0.35, 0.65)), stretch.width * rng.uniform(0.3, 0.5)
    band = canvas.oval(middle, x, 48, reach)
    band += 0.1 * canvas.noise(22, 22)
    core = dermis & (band < 1)
    canvas.fill(core, 0.14, 0.75 * canvas.eosin, "lymphocytic infiltration")
    canvas.cells(core, 4.1, (1.4, 1.35), 1.75)
    canvas.cells(dermis & (band < 1.3), 9, (1.4, 1.35), 1.75, jitter=0.6)


def nevus_nests(canvas: Canvas, stretch: Stretch, junction: Map) -> None:
    rng, dermis = canvas.rng, canvas.y >= junction
    edge = 0.07 * canvas.noise(9, 9)
    for x, column in _spaced(canvas, stretch, 85):
        y = junction[column] + rng.uniform(32, 50)
        nest = canvas.oval(y, x, rng.uniform(20, 28), rng.uniform(26, 36)) + edge
        canvas.fill(dermis & (nest < 1.07), 0.01, 0.08)
        canvas.fill(dermis & (nest < 1), 0.24, 0.24, "nevus cell nests")
        canvas.melanin[dermis & (nest < 1)] = rng.uniform(0.12, 0.3)
        canvas.cells(dermis & (nest < 0.93), 5.8, (2.0, 1.8), 0.95, jitter=0.18)


def retracted_islands(canvas: Canvas, stretch: Stretch, junction: Map, occupied: NDArray[np.bool_]) -> None:
    """Basaloid islands, each with a palisade and a cleft. They lie deeper in ``occupied`` columns."""
    rng, dermis = canvas.rng, canvas.y >= junction
    edge = 0.07 * canvas.noise(26, 26)
    for x, column in _spaced(canvas, stretch, 190):
        tall, wide = rng.uniform(30, 38), rng.uniform(42, 56)
        y = min(junction[column] + rng.uniform(62, 80) + 85 * occupied[column], canvas.height - 50)
        cavity = canvas.oval(y, x, tall + 9, wide + 9) + edge
        canvas.fill(dermis & (cavity < 1.2), 0.13, 0.25)  # mucinous stroma
        canvas.cells(dermis & (cavity < 1.25), 9, (2.9, 0.8), 1.1, spread=40)
        canvas.fill(dermis & (cavity < 1), 0, 0.01, "retraction space")
        # The island has shrunk away from most of its stroma, and holds on at one side.
        turn = rng.uniform(0, 2 * np.pi)
        y, x = y + 8 * np.sin(turn), x + 8 * np.cos(turn)
        island = canvas.oval(y, x, tall, wide) + edge
        canvas.fill(dermis & (island < 1), 0.5, 0.2)
        canvas.cells(dermis & (island < 0.8), 4.6, (2.1, 1.4), 1.25)
        palisade = dermis & (island > 0.82) & (island < 0.98)
        bearing = np.arctan2((canvas.y - y) / tall, (canvas.x - x) / wide)
        spokes = np.sin(round(0.75 * (tall + wide)) * bearing)
        canvas.fill(palisade, 1.15 + 0.6 * spokes, 0.2)


def follicular_plugs(canvas: Canvas, stretch: Stretch, surface: Map, granular: Map, junction: Map) -> None:
    """Dilated infundibula, open to the surface and packed with laminated keratin."""
    rng, y = canvas.rng, canvas.y
    wobble = canvas.noise(16, 16)
    for x, column in _spaced(canvas, stretch, 260):
        top, radius = surface[column] + 12, rng.uniform(21, 28)
        depth = junction[column] - top + rng.uniform(55, 80)
        axis = x + rng.uniform(-0.15, 0.15) * (y - top)
        across, down = (canvas.x - axis) / radius, (y - top) / np.where(y < top, 20, depth)
        plug = np.hypot(across, down) + 0.03 * wobble
        outer = np.hypot(across * radius / (radius + 15), down * depth / (depth + 18)) + 0.03 * wobble
        wall = (outer < 1) & (y > granular + 4)
        canvas.fill(wall, 0.26, 0.52)
        canvas.cells(wall, 5.6, (2, 1.4), 1.0, angle=90, spread=30, jitter=0.18)
        canvas.fill(wall & (plug < 1.08), 0.65, 0.6)
        laminae = np.sin(plug * radius * 1.3 + 1.5 * wobble)
        canvas.fill(plug < 1, 0.03, 0.95 + 0.3 * laminae, "follicular plug")


def horn_cysts(canvas: Canvas, stretch: Stretch, granular: Map, junction: Map) -> None:
    wobble = canvas.noise(14, 14)
    for x, column in _spaced(canvas, stretch, 190):
        radius = canvas.rng.uniform(25, 33)
        y = max(granular[column] + radius + 12, junction[column] - radius)
        cyst = canvas.oval(y, x, radius, radius * canvas.rng.uniform(1, 1.25)) + 0.03 * wobble
        wall = (cyst < 1.36) & (canvas.y > granular + 4)
        canvas.fill(wall, 0.26, 0.52)
        canvas.cells(wall & (cyst < 1.3), 5.2, (2, 1.4), 1.0, jitter=0.18)
        rings = np.sin(cyst * radius * 1.4 + 1.5 * wobble)
        canvas.fill(cyst < 1.05, 0.65, 0.6)
        canvas.fill(cyst < 1, 0.02, 0.42 + 0.36 * rings, "horn cyst")


def munro_microabscesses(canvas: Canvas, stretch: Stretch, granular: Map) -> None:
    """Lenses of neutrophils, with their broken dark nuclei, inside the horny layer."""
    rng, horny = canvas.rng, canvas.y < granular
    wobble = 0.05 * canvas.noise(8, 12)
    for x, _ in _spaced(canvas, stretch, 150):
        tall = rng.uniform(12, 16)
        lens = canvas.oval(granular - tall - 3, x, tall, rng.uniform(28, 40)) + wobble
        # Keratin roofs it, and slopes down to the layer on both sides.
        roof = canvas.oval(granular, x, 2 * tall + 10, 62) + wobble
        canvas.fill(horny & (roof < 1) & (canvas.mask == 0), 0.03, 0.65 + 0.2 * np.sin(45 * roof))
        canvas.fill(horny & (lens < 1), 0.22, 0.5, "munro microabscess")
        canvas.cells(horny & (lens < 0.95), 2.7, (1.15, 0.7), 2.1, jitter=0.5)
