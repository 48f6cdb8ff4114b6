"""What an OME-TIFF's XML says of its pixels: their size, and which channel is which colour."""

import math
import re
from dataclasses import dataclass
from xml.etree import ElementTree

from pathdist.errors import CaseError

EXPORT_RGB = "export one brightfield image as RGB"

_MICRONS_IN = {
    "m": 1e6, "dm": 1e5, "cm": 1e4, "mm": 1e3, "nm": 1e-3, "pm": 1e-6, "in": 25400.0, "thou": 25.4,
    "\N{MICRO SIGN}m": 1.0, "\N{GREEK SMALL LETTER MU}m": 1.0, "um": 1.0,
    "\N{LATIN CAPITAL LETTER A WITH RING ABOVE}": 1e-4, "\N{ANGSTROM SIGN}": 1e-4,
}  # fmt: skip
_COLOUR_NAMES = {"r": 0, "red": 0, "g": 1, "green": 1, "b": 2, "blue": 2}
_COLOUR_CODES = {0xFF0000: 0, 0x00FF00: 1, 0x0000FF: 2}
_NUMBERED = re.compile(r"(channel|ch|c)?[\W\d_]*", re.IGNORECASE)


@dataclass(frozen=True)
class OmeImage:
    name: str
    pixels: ElementTree.Element

    @property
    def size(self) -> tuple[int, int]:
        return int(self.pixels.attrib["SizeY"]), int(self.pixels.attrib["SizeX"])

    @property
    def mpp(self) -> tuple[float, float] | None:
        """None if it states no pixel size; NaN if the unit is no length that a microscope uses."""
        if "PhysicalSizeX" not in self.pixels.attrib:
            return None
        return self._microns("Y" if "PhysicalSizeY" in self.pixels.attrib else "X"), self._microns("X")

    def check_brightfield(self, samples_in_file: int) -> None:
        """Refuse, by name, what is not one brightfield picture that lies whole in this file."""
        for size, what in (("SizeZ", "focal planes"), ("SizeT", "time points")):
            if (count := int(self.pixels.get(size, 1))) > 1:
                raise CaseError(f"unsupported: the OME-TIFF holds {count} {what}; {EXPORT_RGB}")
        for channel in self.pixels.findall("{*}Channel"):
            lighting = channel.get("IlluminationType", "") + channel.get("ContrastMethod", "")
            if channel.get("Fluor") or "fluorescence" in lighting.lower():
                raise CaseError(f"unsupported: the OME-TIFF is a fluorescence image; {EXPORT_RGB}")
        if int(self.pixels.get("SizeC", 1)) > samples_in_file:
            raise CaseError(f"unsupported: some of the OME-TIFF's channels are in other files; {EXPORT_RGB}")

    def colour_order(self) -> list[int]:
        """Return which of three separate channels are red, green and blue."""
        channels = self.pixels.findall("{*}Channel")
        names = [channel.get("Name", "").strip().lower() for channel in channels]
        colours = [_COLOUR_NAMES.get(name) for name in names]
        if set(colours) != {0, 1, 2}:
            # Stains such as DAPI are shown in pure colours too, so their names decide.
            if len(set(names)) > 1 and not all(map(_NUMBERED.fullmatch, names)):
                raise CaseError(f"unsupported: the channels are not red, green and blue; {EXPORT_RGB}")
            colours = [_COLOUR_CODES.get(int(each.get("Color", -1)) >> 8 & 0xFFFFFF) for each in channels]
        return [colours.index(colour) for colour in range(3)] if set(colours) == {0, 1, 2} else [0, 1, 2]

    def _microns(self, axis: str) -> float:
        unit = self.pixels.get(f"PhysicalSize{axis}Unit", "um")
        return float(self.pixels.attrib[f"PhysicalSize{axis}"]) * _MICRONS_IN.get(unit, math.nan)


def read_images(xml: str) -> list[OmeImage]:
    return [
        OmeImage(image.get("Name", ""), pixels)
        for image in ElementTree.fromstring(xml).findall("{*}Image")
        for pixels in image.findall("{*}Pixels")
    ]
