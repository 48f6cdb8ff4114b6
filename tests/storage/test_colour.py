import io
import struct

import imagecodecs
import numpy as np
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from pathdist.errors import CaseError
from pathdist_storage.readers import pictures, slides
from pathdist_storage.readers.scans import picture_labels
from tests.biopsy_support import in_other_colours, write_dicom_slide, write_pyramid
from tests.storage.test_images import GREY, OPAQUE, RGB, dicom, saved, tiff

STORED, WIDE = in_other_colours(RGB)
SRGB = imagecodecs.cms_profile("srgb")
LINEAR_GREY = imagecodecs.cms_profile("gray", gamma=1.0)


def by_pillow(kind, **options):
    return lambda pixels, profile: saved(Image.fromarray(pixels), kind, icc_profile=profile, **options)


def jp2(pixels, profile):
    data = saved(Image.fromarray(pixels), "JPEG2000")
    header, colour = data.index(b"jp2h") - 4, data.index(b"colr") - 4
    box = struct.pack(">I4s3B", 11 + len(profile), b"colr", 2, 0, 0) + profile
    length = struct.pack(">I", colour - header + len(box))
    return data[:header] + length + data[header + 4 : colour] + box + data[colour + 15 :]


def bmp(pixels, profile):
    data = saved(Image.fromarray(pixels), "BMP")
    rows = data[54:]
    version_5 = struct.pack("<16x4s52xII4x", b"DEBM", 124 + len(rows), len(profile))
    return data[:10] + struct.pack("<II", 138, 124) + data[18:54] + version_5 + rows + profile


def gif(pixels, profile):
    data = saved(Image.fromarray(pixels).quantize(256, Image.Quantize.MAXCOVERAGE), "GIF")
    pieces = [profile[at : at + 255] for at in range(0, len(profile), 255)]
    extension = b"\x21\xff\x0bICCRGBG1012" + b"".join(bytes([len(each)]) + each for each in pieces) + b"\0"
    return data[: 13 + 768] + extension + data[13 + 768 :]


def dicom_with(pixels, profile):
    from pydicom import dcmread

    dataset, buffer = dcmread(io.BytesIO(dicom(pixels, "RGB", 8))), io.BytesIO()
    dataset.ICCProfile = profile
    dataset.save_as(buffer)
    return buffer.getvalue()


def png_with(pixels, **chunks):
    info = PngImagePlugin.PngInfo()
    for name, data in chunks.items():
        info.add(name.encode(), data)
    return saved(Image.fromarray(pixels), "PNG", pnginfo=info)


WRITERS = {
    "jpeg": by_pillow("JPEG", quality=100, subsampling=0),
    "png": by_pillow("PNG"),
    "png with alpha": lambda pixels, profile: by_pillow("PNG")(np.dstack([pixels, OPAQUE]), profile),
    "tiff": by_pillow("TIFF"),
    "16-bit tiff": lambda pixels, profile: tiff(pixels.astype(np.uint16) * 257, iccprofile=profile),
    "webp": by_pillow("WEBP", lossless=True),
    "jpeg 2000": jp2,
    "bmp": bmp,
    "gif": gif,
    "dicom": dicom_with,
}


def distance(pixels, expected=RGB):
    return np.abs(pixels.astype(int) - expected).mean()


@pytest.mark.parametrize("kind", WRITERS)
def test_a_pictures_profile_is_applied(kind):
    assert distance(STORED) > 15
    assert distance(pictures.decode_rgb(WRITERS[kind](STORED, WIDE))) < 3


@pytest.mark.parametrize("kind", WRITERS)
def test_an_srgb_profile_needs_no_conversion(kind):
    assert pictures.inspect_colours(io.BytesIO(WRITERS[kind](RGB, SRGB))) == b""


def test_a_pngs_gamma_and_primaries_stand_for_a_profile():
    primaries = struct.pack(">8I", 31270, 32900, 70800, 29200, 17000, 79700, 13100, 4600)
    assert distance(pictures.decode_rgb(png_with(STORED, gAMA=struct.pack(">I", 62500), cHRM=primaries))) < 1
    assert np.array_equal(pictures.decode_rgb(png_with(RGB, gAMA=struct.pack(">I", 45455))), RGB)
    with pytest.raises(CaseError, match="cICP"):
        pictures.decode_rgb(png_with(RGB, cICP=bytes([9, 16, 0, 1])))


def test_a_cameras_adobe_rgb_is_known_by_its_exif():
    stored, _ = in_other_colours(RGB, (0.64, 0.33, 0.21, 0.71, 0.15, 0.06), 2.2)
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: "R03"}}
    data = saved(Image.fromarray(stored), "JPEG", quality=100, subsampling=0, exif=exif)
    assert distance(pictures.decode_rgb(data)) < 1.5 < distance(stored) / 2


def test_label_maps_and_mammograms_keep_their_values():
    linear, damaged = (WRITERS["png"](GREY, profile) for profile in (LINEAR_GREY, WIDE[:100]))
    assert pictures.decode_rgb(linear).mean() > GREY.mean() + 20
    for data in (linear, damaged):
        assert np.array_equal(pictures.decode_grey(data), GREY) and np.array_equal(picture_labels(data), GREY)


def test_a_damaged_profile_is_refused_from_the_header(tmp_path):
    with pytest.raises(CaseError, match="colour profile is damaged"):
        pictures.inspect_colours(io.BytesIO(WRITERS["png"](RGB, WIDE[:100])))
    slide = write_pyramid(tmp_path / "slide.tif", RGB, iccprofile=WIDE[:100])
    with pytest.raises(CaseError, match="colour profile is damaged"), slides.open_slide(slide):
        pass


@pytest.mark.parametrize("kind", ["tiff", "aperio", "dicom"])
def test_a_slides_profile_is_applied(tmp_path, kind):
    stored = STORED[:, :128]
    if kind == "dicom":
        path = write_dicom_slide(tmp_path, stored, ICCProfile=WIDE)[0]
    else:
        vendor = {"description": "Aperio Image Library|MPP = 1"} if kind == "aperio" else {}
        path = write_pyramid(tmp_path / "slide.tif", stored, nested=False, iccprofile=WIDE, **vendor)
    with slides.open_slide(path) as slide:
        assert distance(slide.overview(128), RGB[:, :128]) < 1
