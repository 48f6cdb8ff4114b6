"""Colour profiles: finding the one that a picture declares, and converting its pixels to sRGB."""

import functools
import io
import struct
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageCms

from pathdist.errors import CaseError

_FIX = "export the image again in sRGB"
_DAMAGED = f"unreadable: the colour profile is damaged; {_FIX}"
_SPACE = slice(16, 20)  # where a profile names the colours that it describes
_HEADER_BYTES = 2**16
_SAME_WITHIN = 1  # makers' sRGB profiles round differently
# The x and y of white, red, green and blue.
_SRGB = (0.3127, 0.3290, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
_ADOBE_RGB = (0.3127, 0.3290, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
_USUAL_GAMMA = 2.2
_GIF_PROFILE = b"\x21\xff\x0bICCRGBG1012"


def in_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """Convert an RGB or RGBA image, keeping its alpha. A profile of greys is applied to grey pixels only."""
    transform = transform_of(profile)
    if transform is None:
        return image
    source = image.convert("RGB")
    if transform.input_mode == "L":
        if np.ptp(np.asarray(source), axis=2).any():
            return image
        source = source.getchannel(0)
    converted = transform.apply(source)
    if image.mode == "RGBA":
        converted.putalpha(image.getchannel("A"))
    return converted


@functools.lru_cache(maxsize=4)
def transform_of(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """Return the conversion to sRGB, or None where it would change nothing. A damaged profile is refused."""
    if not profile:
        return None
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = {b"RGB ": "RGB", b"GRAY": "L"}.get(profile[_SPACE])
        if mode is None:  # CMYK and Lab are converted as they are decoded
            return None
        transform = ImageCms.buildTransform(
            source,
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            ImageCms.Intent.RELATIVE_COLORIMETRIC,
            ImageCms.Flags.BLACKPOINTCOMPENSATION,
        )
    except (OSError, ImageCms.PyCMSError):
        raise CaseError(_DAMAGED) from None
    lattice = (np.indices((16, 16, 16), np.uint8) * 17).T.reshape(64, 64, 3)
    probe = Image.fromarray(lattice).convert(mode)
    change = np.subtract(np.asarray(transform.apply(probe)), np.asarray(probe.convert("RGB")), dtype=int)
    return transform if np.abs(change).max() > _SAME_WITHIN else None


def picture_profile(image: Image.Image, file: BinaryIO) -> bytes:
    """Return the ICC profile that an opened picture holds or describes, or nothing."""
    if image.mode == "CMYK":
        return b""
    if "icc_profile" in image.info:
        if image.info["icc_profile"] is None:  # Pillow could not put it together
            raise CaseError(_DAMAGED)
        return image.info["icc_profile"]
    file.seek(0)
    match image.format:
        case "PNG":
            return _png_profile(image.info, file)
        case "JPEG" | "MPO":
            return _exif_profile(image.getexif())
        case "JPEG2000":
            return _jp2_profile(file)
        case "BMP":
            return _bmp_profile(file)
        case "GIF":
            return _gif_profile(file)
    return b""


def dicom_profile(header: Any) -> bytes:
    """Return the ICC profile of a DICOM picture, which a microscope keeps with its optical path."""
    holders = [header, *(header.get("OpticalPathSequence") or [])]
    return next((holder.ICCProfile for holder in holders if holder.get("ICCProfile")), b"")


@functools.lru_cache(maxsize=4)
def _profile_from(chromaticities: tuple[float, ...], gamma: float) -> bytes:
    white, primaries = chromaticities[:2], chromaticities[2:]
    try:
        return imagecodecs.cms_profile("rgb", whitepoint=white, primaries=primaries, gamma=gamma)
    except imagecodecs.CmsError:
        raise CaseError(_DAMAGED) from None


def _png_profile(info: dict[Any, Any], file: BinaryIO) -> bytes:
    _, found, codes = file.read(_HEADER_BYTES).partition(b"IDAT")[0].partition(b"\0\0\0\4cICP")
    if found and codes[:4] != b"\x01\x0d\x00\x01":
        raise CaseError(f"unsupported: the PNG's cICP chunk names colours other than sRGB; {_FIX}")
    if found or "srgb" in info:
        return b""
    gamma, chromaticities = 1 / (info.get("gamma") or 1 / _USUAL_GAMMA), info.get("chromaticity", _SRGB)
    # These are the values that writers give for sRGB itself.
    if abs(gamma - _USUAL_GAMMA) < 0.05 and np.allclose(chromaticities, _SRGB, atol=0.005):
        return b""
    return _profile_from(chromaticities, gamma)


def _exif_profile(exif: Image.Exif) -> bytes:
    """A camera set to Adobe RGB embeds no profile: it calls its colours uncalibrated, under the rule R03."""
    tags = exif.get_ifd(ExifTags.IFD.Exif)
    if tags.get(ExifTags.Base.ColorSpace) != 0xFFFF or ExifTags.IFD.Interop not in tags:
        return b""
    rule = exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex)
    return _profile_from(_ADOBE_RGB, _USUAL_GAMMA) if rule == "R03" else b""


def _jp2_profile(file: BinaryIO) -> bytes:
    if file.read(8)[4:] != b"jP  ":  # a bare code stream has no boxes
        return b""
    file.seek(0)
    while True:
        length, kind = struct.unpack(">I4s", file.read(8))
        if kind == b"jp2c" or length < 8:
            return b""
        if kind == b"colr":
            box = file.read(length - 8)
            return box[3:] if box[0] in (2, 3) else b""
        if kind != b"jp2h":  # which holds the colour box
            file.seek(length - 8, io.SEEK_CUR)


def _bmp_profile(file: BinaryIO) -> bytes:
    start, version_5_bytes = 14, 124
    header = file.read(start + version_5_bytes)[start:]
    if int.from_bytes(header[:4], "little") < version_5_bytes:
        return b""
    space, offset, length = struct.unpack_from("<4s52xII", header, 56)
    if space[::-1] == b"LINK":
        raise CaseError(f"unsupported: the BMP's colour profile is in another file; {_FIX}")
    if space[::-1] != b"MBED":
        return b""
    if start + offset + length > file.seek(0, io.SEEK_END):
        raise CaseError(_DAMAGED)
    file.seek(start + offset)
    return file.read(length)


def _gif_profile(file: BinaryIO) -> bytes:
    at = file.read(_HEADER_BYTES).find(_GIF_PROFILE)
    if at < 0:
        return b""
    file.seek(at + len(_GIF_PROFILE))
    return b"".join(iter(lambda: file.read(file.read(1)[0]), b""))
