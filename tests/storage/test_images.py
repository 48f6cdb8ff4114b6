import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

from pathdist.errors import CaseError, SkippedCase
from pathdist.simulate import simulate_biopsy
from pathdist_storage.readers import pictures
from pathdist_storage.readers.pictures import decode_grey, decode_rgb, encode_jpeg, encode_png, inspect_image
from pathdist_storage.readers.scans import picture_labels

RGB = simulate_biopsy(["acanthosis"], shape=(96, 136), rng=np.random.default_rng(0)).rgb
GREY = RGB[..., 1]
DEEP = RGB.astype(np.uint16) * 257
TWELVE_BITS = np.rint(RGB * (4095 / 255)).astype(np.uint16)
OPAQUE = np.full_like(GREY, 255)


def saved(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def tiff(pixels, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, pixels, **options)
    return buffer.getvalue()


def dicom(pixels, mode, bits, jpeg=None, modality="GM"):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = uid.VLMicroscopicImageStorage, "1.2.3"
    dataset.Modality = modality
    dataset.set_pixel_data(pixels, mode, bits)
    if jpeg:
        dataset.file_meta.TransferSyntaxUID = uid.JPEGExtended12Bit
        dataset.PixelData = encapsulate([jpeg])
        dataset["PixelData"].VR = "OB"
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


PICTURE = Image.fromarray(RGB)
COLOUR = {
    "png": lambda: encode_png(RGB),
    "png with alpha": lambda: encode_png(np.dstack([RGB, OPAQUE])),
    "16-bit png": lambda: encode_png(DEEP),
    "16-bit png with alpha": lambda: encode_png(np.dstack([DEEP, OPAQUE.astype(np.uint16) * 257])),
    "12 bits in a 16-bit tiff": lambda: tiff(TWELVE_BITS),
    "16-bit planar tiff": lambda: tiff(np.moveaxis(DEEP, 2, 0), photometric="rgb", planarconfig="separate"),
    "big-endian tiff": lambda: tiff(DEEP, byteorder=">"),
    "tiled lzw tiff": lambda: tiff(RGB, tile=(32, 32), compression="lzw"),
    "cmyk tiff": lambda: saved(PICTURE.convert("CMYK"), "TIFF"),
    "bmp": lambda: saved(PICTURE, "BMP"),
    "webp": lambda: saved(PICTURE, "WEBP", lossless=True),
    "jpeg 2000": lambda: saved(PICTURE, "JPEG2000"),
    "dicom": lambda: dicom(RGB, "RGB", 8),
}
MONOCHROME = {
    "png": lambda: encode_png(GREY),
    "png with alpha": lambda: encode_png(np.dstack([GREY, OPAQUE])),
    "16-bit png": lambda: encode_png(DEEP[..., 1]),
    "palette": lambda: saved(Image.fromarray(GREY).convert("P"), "PNG"),
    "float tiff": lambda: tiff((GREY / 255).astype(np.float32)),
    "white is zero": lambda: tiff(~DEEP[..., 1], photometric="miniswhite"),
    "monochrome1 dicom": lambda: dicom(4095 - TWELVE_BITS[..., 1], "MONOCHROME1", 12),
}


@pytest.mark.parametrize("kind", COLOUR)
def test_lossless_encodings_give_the_same_pixels(kind):
    data = COLOUR[kind]()
    pixels, info = decode_rgb(data), inspect_image(io.BytesIO(data))
    assert np.array_equal(pixels, RGB)
    assert (pixels.dtype, pixels.flags.c_contiguous, pixels.flags.writeable) == (np.uint8, True, True)
    assert (info.height, info.width) == RGB.shape[:2]


@pytest.mark.parametrize("kind", MONOCHROME)
def test_grey_encodings_give_three_equal_channels(kind):
    assert np.array_equal(decode_rgb(MONOCHROME[kind]()), np.dstack([GREY] * 3))


@pytest.mark.parametrize(("mode", "options"), [("RGB", {}), ("RGB", {"progressive": True}), ("CMYK", {})])
def test_jpeg_modes(mode, options):
    data = saved(PICTURE.convert(mode), "JPEG", quality=98, subsampling=0, **options) + b"a camera's trailer"
    assert np.abs(decode_rgb(data).astype(int) - RGB).mean() < 2.5


def test_a_whole_jpeg_with_stray_bytes_is_read():
    data = encode_jpeg(RGB)
    assert np.array_equal(decode_rgb(data[:-2] + bytes(30) + data[-2:]), decode_rgb(data))


def test_a_cut_label_map_with_a_palette_is_unreadable():
    data = MONOCHROME["palette"]()
    with pytest.raises(CaseError, match=r"^unreadable"):
        picture_labels(data[: len(data) // 2])


def test_grey_keeps_its_depth_and_colour_is_skipped():
    deep = np.ascontiguousarray(TWELVE_BITS[..., 1])
    pgm = b"P5 136 96 65535\n" + deep.astype(">u2").tobytes()
    for data in encode_png(deep), encode_png(np.dstack([deep] * 3)), tiff(deep), pgm:
        assert np.array_equal(decode_grey(data), deep)
    for data in MONOCHROME["palette"](), MONOCHROME["png with alpha"](), saved(Image.fromarray(GREY), "PPM"):
        assert np.array_equal(decode_grey(data), GREY)
    with pytest.raises(SkippedCase, match="colour"):
        decode_grey(encode_png(RGB))


def test_twelve_bit_jpeg_in_dicom():
    grey = np.ascontiguousarray(TWELVE_BITS[..., 1])
    data = dicom(grey, "MONOCHROME2", 12, jpeg=imagecodecs.jpeg8_encode(grey, level=98, bitspersample=12))
    assert np.abs(decode_rgb(data)[..., 0].astype(int) - GREY).max() <= 1


def test_transparent_black_is_glass():
    pixels = np.array([[[0, 0, 0, 0], [0, 100, 255, 128], [9, 8, 7, 255]]], np.uint8)
    assert decode_rgb(encode_png(pixels)).tolist() == [[[255, 255, 255], [127, 177, 255], [9, 8, 7]]]
    keyed = saved(Image.fromarray(pixels[..., :3]), "PNG", transparency=(0, 0, 0))
    assert decode_rgb(keyed).tolist() == [[[255, 255, 255], [0, 100, 255], [9, 8, 7]]]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "deep TIFF"])
def test_exif_orientation_is_applied_once_and_recorded(kind, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    if kind == "deep TIFF":
        data = tiff(DEEP, extratags=[(ExifTags.Base.Orientation, "H", 1, orientation)])
    else:
        data = saved(PICTURE, kind, exif=exif)
    oracle = data if kind == "JPEG" else saved(PICTURE, "PNG", exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(oracle))))
    info = inspect_image(io.BytesIO(data))
    assert np.array_equal(decode_rgb(data), expected)
    assert (info.height, info.width, info.orientation) == (*expected.shape[:2], orientation)


@pytest.mark.parametrize("encode", [encode_jpeg, encode_png])
def test_one_pixel(encode):
    assert decode_rgb(encode(np.full((1, 1, 3), 128, np.uint8))).tolist() == [[[128] * 3]]


@pytest.mark.parametrize("kind", ["jpeg", *COLOUR])
@pytest.mark.parametrize("share", [0, 0.002, 0.5, 0.95])
def test_a_cut_file_is_unreadable(kind, share):
    data = encode_jpeg(RGB) if kind == "jpeg" else COLOUR[kind]()
    with pytest.raises(CaseError, match=r"^unreadable"):
        decode_rgb(data[: int(share * len(data))])


@pytest.mark.parametrize("ending", [b"\xff\xd9", bytes(5000)])
def test_a_cut_jpeg_that_was_closed_or_padded_is_unreadable(ending):
    with pytest.raises(CaseError, match=r"^unreadable"):
        decode_rgb(encode_jpeg(RGB)[:2000] + ending)


def test_what_the_header_refuses(monkeypatch):
    with pytest.raises(CaseError, match=r"^unsupported: .* stack"):
        inspect_image(io.BytesIO(tiff(np.moveaxis(RGB, 2, 0), photometric="minisblack")))
    with pytest.raises(SkippedCase):
        inspect_image(io.BytesIO(dicom(GREY, "MONOCHROME2", 8, modality="CT")))
    monkeypatch.setattr(pictures, "MAX_PIXELS", 1000)
    with pytest.raises(CaseError, match=r"^unsupported: 136 x 96 pixels"):
        inspect_image(io.BytesIO(encode_png(RGB)))
