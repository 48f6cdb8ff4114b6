"""Pictures of any depth, colour mode, profile or orientation to 8-bit sRGB, as a viewer shows them."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from pathdist.errors import CaseError, SkippedCase
from pathdist_storage.readers import colour
from pathdist_storage.readers.quiet import decoding
from pathdist_storage.sources.source import OverLimitError

VERSION = 2
SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".jp2", ".gif", ".dcm",
)  # fmt: skip
MAX_PIXELS = 100_000_000
PLAUSIBLE_MPP = (0.02, 20)  # a TIFF's stock 72 or 300 dots an inch is no measurement

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "JPEG2000", "GIF", "PPM")
_CAMERA_BITS = (8, 10, 12, 14, 16)
_PNG_DEPTH_AT = 24
_DICOM_MARK = slice(128, 132)
_DICOM_HEADER_BYTES = 2**22
_RADIOLOGY = ("CT", "MR", "MG", "CR", "DX", "PT", "NM", "US", "XA", "RF", "SEG", "RTDOSE", "RTIMAGE")
# JPEG tints grey a little, and viewers burn in small coloured labels.
_GREY_WITHIN, _COLOURED_SHARE = 0.05, 0.02
_JPEG_END = b"\xff\xd9"
_JPEG_FILL = 128
_COPY_AGAIN = "copy or export it again"
_TOO_LARGE = f"over the limit of {MAX_PIXELS // 10**6} megapixels; save it as a tiled slide, or in pieces"


@dataclass(frozen=True)
class ImageInfo:
    """What a header says. ``height`` and ``width`` are as displayed, after the EXIF ``orientation`` (1-8)."""

    height: int
    width: int
    format: str
    mode: str
    orientation: int


def inspect_image(file: BinaryIO) -> ImageInfo:
    """Read the header alone, and raise `CaseError` for what it shows that `decode_rgb` would refuse."""
    start = file.read(_DICOM_MARK.stop)
    if start[_DICOM_MARK] == b"DICM":
        return _dicom_info(start + file.read(_DICOM_HEADER_BYTES))
    file.seek(0)
    with _opened(file) as (_, info):
        return info


def inspect_colours(file: BinaryIO) -> bytes:
    """Return the ICC profile that `decode_rgb` converts from: nothing, if the picture is in sRGB already."""
    start = file.read(_DICOM_MARK.stop)
    file.seek(0)
    if start[_DICOM_MARK] == b"DICM":
        from pathdist_storage.readers import dicom

        with dicom.parsing():
            profile = colour.dicom_profile(dicom.read_dataset(file, header_only=True))
    else:
        with _opened(file) as (image, _):
            profile = colour.picture_profile(image, file)
    return profile if colour.transform_of(profile) else b""


def plausible_mpp(mpp: tuple[float, float]) -> tuple[float, float]:
    """Return a pixel's height and width in microns, or NaN if no microscope would give them."""
    least, most = PLAUSIBLE_MPP
    return mpp if all(least <= value <= most for value in mpp) else (math.nan, math.nan)


def decode_rgb(data: bytes) -> NDArray[np.uint8]:
    """Return (height, width, 3) in sRGB, turned by the EXIF orientation, with transparent pixels on white."""
    pixels = _dicom(data) if data[_DICOM_MARK] == b"DICM" else _decoded(data)
    if pixels.dtype != np.uint8:
        pixels = _eight_bits(pixels)
    if profile := inspect_colours(io.BytesIO(data)):
        image = Image.fromarray(pixels)
        pixels = np.array(colour.in_srgb(image.convert("RGBA" if "A" in image.mode else "RGB"), profile))
    return _on_white(pixels)


def decode_grey(data: bytes) -> NDArray[Any]:
    """Return (height, width) at the file's own depth, as displayed, whatever its profile.

    A coloured picture is skipped.
    """
    pixels = np.atleast_3d(_decoded(data))
    if pixels.shape[2] < 3:
        return np.ascontiguousarray(pixels[..., 0])
    sample = pixels[::4, ::4, :3]
    if (np.ptp(sample, axis=2) > _GREY_WITHIN * sample.max()).mean() > _COLOURED_SHARE:
        raise SkippedCase("not a grey image: this is a colour picture")
    return np.ascontiguousarray(pixels[..., 1])


def palette_indices(data: bytes) -> NDArray[np.uint8]:
    """Return (height, width), as displayed: where each pixel's colour is in the picture's palette."""
    with _opened(io.BytesIO(data)) as (image, info):
        return as_displayed(np.array(image), info.orientation)


def _decoded(data: bytes) -> NDArray[Any]:
    """Return grey or RGB, with or without alpha, at the file's own depth and as displayed."""
    # Neither library does alone. Pillow takes three times as long over JPEG and cuts 16-bit colour to 8 bits.
    # imagecodecs ignores a TIFF's palette, and refuses a PNG for a wrong checksum alone.
    file = io.BytesIO(data)
    with _opened(file) as (image, info):
        if info.format == "TIFF":
            return _tiff(image, data, info.orientation)
        if info.format == "JPEG":
            pixels = _jpeg(image, data, scan_start=file.tell())
        elif info.format == "PNG" and (info.mode == "RGB" or data[_PNG_DEPTH_AT] == 16):
            pixels = imagecodecs.png_decode(data)
        elif info.mode.startswith(("I", "F")):
            pixels = np.array(image, np.float32 if info.mode == "F" else np.uint16)
        else:
            pixels = _converted(image)
    return as_displayed(pixels, info.orientation)


def as_displayed(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Turn stored (rows, columns, ...) by an EXIF orientation."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def encode_jpeg(pixels: NDArray[np.uint8], quality: int = 80) -> bytes:
    """Encode (height, width) grey or (height, width, 3) RGB."""
    return bytes(imagecodecs.jpeg8_encode(np.ascontiguousarray(pixels), level=quality))


def encode_png(pixels: NDArray[np.uint8] | NDArray[np.uint16]) -> bytes:
    """Encode (height, width) grey or labels, or (height, width, 3 or 4) colour, without loss."""
    return bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))


@contextmanager
def _opened(file: BinaryIO) -> Iterator[tuple[Image.Image, ImageInfo]]:
    """Open and check the header. Whatever a decoder raises inside the block becomes a `CaseError`."""
    if not file.read(1):
        raise CaseError(f"unreadable: the file is empty; {_COPY_AGAIN}")
    file.seek(0)
    with decoding("the file", quotable=True):
        try:
            image = Image.open(file, formats=_FORMATS)
        except Image.DecompressionBombError:
            raise OverLimitError(f"unsupported: the image is {_TOO_LARGE}") from None
        except UnidentifiedImageError:
            kinds = "JPEG, PNG, TIFF, BMP, WebP, JPEG 2000, GIF or PNM"
            raise CaseError(f"unreadable: no header of a {kinds} picture was found; {_COPY_AGAIN}") from None
        with image:
            yield image, _info(image)


def _info(image: Image.Image) -> ImageInfo:
    kind = "JPEG" if image.format == "MPO" else str(image.format)
    # PNG's own getexif decodes every pixel to look behind them.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    orientation = int(orientation) if orientation in range(1, 9) else 1
    width, height = image.size
    if orientation >= 5 and kind != "TIFF":  # Pillow turns TIFF itself
        width, height = height, width
    if width * height > MAX_PIXELS:
        raise OverLimitError(f"unsupported: {width} x {height} pixels is {_TOO_LARGE}")
    if kind != "JPEG" and getattr(image, "is_animated", False):
        size = image.size
        image.seek(1)
        if image.size == size:  # a smaller page is a preview or a pyramid level
            raise CaseError("unsupported: the file is a stack of pictures; save each as an RGB image")
        image.seek(0)
    return ImageInfo(height, width, kind, image.mode, orientation)


def _jpeg(image: Image.Image, data: bytes, scan_start: int) -> NDArray[np.uint8]:
    """libjpeg fills what is missing with grey and only warns, so both signs of a cut are looked for."""
    # A decoder that fails on libjpeg's warnings (simplejpeg) also refuses whole pictures with stray bytes.
    if data.rfind(_JPEG_END) < scan_start:
        raise CaseError(f"unreadable: the JPEG is truncated (it has no end marker); {_COPY_AGAIN}")
    pixels = _converted(image) if image.mode == "CMYK" else imagecodecs.jpeg8_decode(data)
    if (pixels[-4:, -16:] == _JPEG_FILL).all() and not (pixels[:4, :16] == _JPEG_FILL).all():
        raise CaseError(f"unreadable: the JPEG is damaged (its data end before its last row); {_COPY_AGAIN}")
    return pixels


def _tiff(image: Any, data: bytes, orientation: int) -> NDArray[Any]:
    tags = image.tag_v2
    if max(tags.get(ExifTags.Base.BitsPerSample, (1,))) <= 8 or image.mode == "CMYK":
        return _converted(image)
    pixels = imagecodecs.tiff_decode(data, index=0)
    if pixels.ndim == 3 and tags.get(ExifTags.Base.PlanarConfiguration) == 2:
        pixels = np.moveaxis(pixels, 0, -1)
    pixels = as_displayed(pixels, orientation)
    if image.mode == "RGB":  # a fourth sample that is not declared as alpha is padding
        return pixels[..., :3]
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # white is zero
        return white_of(pixels) - pixels
    return pixels


def _dicom_info(data: bytes) -> ImageInfo:
    from pathdist_storage.readers import dicom

    header = dicom.read_dataset(data, header_only=True)
    with dicom.parsing():
        if "Rows" not in header or header.get("Modality") in _RADIOLOGY:
            raise SkippedCase("not a picture: this DICOM file is a radiology image or a document")
        if int(header.get("NumberOfFrames") or 1) > 1:
            raise CaseError("unsupported: the DICOM file holds several frames; export one picture")
        if header.Rows * header.Columns > MAX_PIXELS:
            raise OverLimitError(f"unsupported: {header.Columns} x {header.Rows} pixels is {_TOO_LARGE}")
        dicom.check_decodable(header)
        return ImageInfo(header.Rows, header.Columns, "DICOM", header.PhotometricInterpretation, 1)


def _dicom(data: bytes) -> NDArray[np.uint8]:
    from pydicom.pixels import apply_color_lut

    from pathdist_storage.readers import dicom

    mode, dataset = _dicom_info(data).mode, dicom.read_dataset(data)
    pixels = dicom.stored_pixels(dataset)
    with dicom.parsing():
        if mode == "PALETTE COLOR":
            return _eight_bits(apply_color_lut(pixels, dataset))
        pixels = np.rint(pixels * (255 / (2**dataset.BitsStored - 1))).clip(0, 255).astype(np.uint8)
    return ~pixels if mode == "MONOCHROME1" else pixels


def _converted(image: Image.Image) -> NDArray[np.uint8]:
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if source.profile.xcolor_space == "CMYK":
            screen = ImageCms.createProfile("sRGB")
            return np.array(ImageCms.profileToProfile(image, source, screen, outputMode="RGB"))
    plain = "L" if image.mode == "L" else "RGB"
    return np.array(image.convert("RGBA" if image.has_transparency_data else plain))


def _eight_bits(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    has_alpha = pixels.ndim == 3 and pixels.shape[2] in (2, 4)
    if has_alpha:
        return np.dstack([_eight_bits(pixels[..., :-1]), _eight_bits(pixels[..., -1])])
    return scaled_to_bytes(pixels, white_of(pixels))


def scaled_to_bytes(pixels: NDArray[Any], white: int) -> NDArray[np.uint8]:
    return (pixels * np.float32(255 / white) + np.float32(0.5)).clip(max=255).astype(np.uint8)


def white_of(pixels: NDArray[Any]) -> int:
    """The value of white. Microscope cameras put 10 to 14 bits in a 16-bit file without saying so."""
    lowest, highest = pixels.min(), pixels.max()
    if not 0 <= lowest <= highest < 2**16:
        raise CaseError(f"unsupported: values run from {lowest} to {highest}; save it with 8 or 16 bits")
    if pixels.dtype.kind == "f" and highest <= 1:
        return 1
    return next(2**bits - 1 for bits in _CAMERA_BITS if highest < 2**bits)


def _on_white(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Grey or RGB, with or without alpha, to contiguous RGB."""
    pixels = np.atleast_3d(pixels)
    if pixels.shape[2] in (2, 4):
        colours, alpha = pixels[..., :-1], pixels[..., -1:]
        if alpha.min() < 255:
            colours = (255 - ((255 - colours) * alpha.astype(np.uint16) + 127) // 255).astype(np.uint8)
        pixels = colours
    return np.ascontiguousarray(pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels)
