import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate
from pydicom.pixels import get_decoder

from pathdist.errors import CaseError
from pathdist_storage.readers.dicom import check_decodable, grey_pixels, is_dicom, read_dataset, stored_pixels
from pathdist_storage.readers.mammograms import patient_id
from tests.support import allocating_under

PIXELS = (np.add.outer(np.arange(48) * 50, np.arange(64) * 20) + 100).astype(np.uint16)
ENCODERS = {
    uid.JPEGExtended12Bit: lambda pixels: imagecodecs.jpeg8_encode(pixels, level=98, bitspersample=12),
    uid.JPEGLosslessSV1: lambda pixels: imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=12),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda pixels: imagecodecs.jpeg2k_encode(
        pixels, codecformat="j2k", bitspersample=12
    ),
}


def dicom(pixels=PIXELS, syntax=uid.ExplicitVRLittleEndian, frame=None, bare=False, **tags):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "1.2.3"
    mode, bits = ("RGB", 8) if pixels.ndim == 3 else ("MONOCHROME2", 12)
    dataset.set_pixel_data(pixels, mode, bits, generate_instance_uid=False)
    dataset.file_meta.TransferSyntaxUID = syntax
    if syntax.is_encapsulated:
        dataset.PixelData = encapsulate([frame or bytes(ENCODERS[syntax](pixels))])
        dataset["PixelData"].VR = "OB"
    dataset.update(tags)
    if bare:
        del dataset.file_meta
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=not bare, implicit_vr=bare, little_endian=True)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "syntax",
    [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, *ENCODERS],
    ids=lambda syntax: syntax.keyword,
)
def test_every_compression_decodes(syntax):
    decoded = stored_pixels(read_dataset(dicom(syntax=syntax)))
    np.testing.assert_allclose(decoded, PIXELS, atol=4 if syntax == uid.JPEGExtended12Bit else 0)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.JPEG2000Lossless])
def test_signed_values_are_rescaled(syntax):
    signed = PIXELS.astype(np.int16) - 2000
    dataset = read_dataset(dicom(signed, syntax, RescaleSlope=2, RescaleIntercept=-1024))
    np.testing.assert_array_equal(grey_pixels(dataset), 2.0 * signed - 1024)


@pytest.mark.parametrize(
    ("syntax", "mode", "encode", "options"),
    [
        (uid.JPEGBaseline8Bit, "YBR_FULL_422", imagecodecs.jpeg8_encode, {"level": 98, "subsampling": "422"}),
        (uid.JPEGBaseline8Bit, "RGB", imagecodecs.jpeg8_encode, {"level": 98, "outcolorspace": "RGB"}),
        (uid.JPEGLosslessSV1, "RGB", imagecodecs.jpeg8_encode, {"lossless": True, "outcolorspace": "RGB"}),
        (uid.JPEGLSLossless, "RGB", imagecodecs.jpegls_encode, {}),
        (uid.JPEG2000Lossless, "YBR_RCT", imagecodecs.jpeg2k_encode, {"codecformat": "j2k"}),
        (uid.HTJ2KLosslessRPCL, "YBR_RCT", imagecodecs.htj2k_encode, {"reversible": True}),
    ],
)
@pytest.mark.parametrize("planar", [0, 1])
def test_colour_comes_back_as_rgb(syntax, mode, encode, options, planar):
    rgb = np.dstack([PIXELS // 16, 255 - PIXELS // 16, PIXELS // 64]).astype(np.uint8)
    data = dicom(
        rgb, syntax, bytes(encode(rgb, **options)), PhotometricInterpretation=mode, PlanarConfiguration=planar
    )
    np.testing.assert_allclose(
        stored_pixels(read_dataset(data)), rgb, atol=4 * (syntax == uid.JPEGBaseline8Bit)
    )
    assert set(get_decoder(syntax).available_plugins) <= {"gdcm", "pillow", "pyjpegls", "pylibjpeg"}


def test_monochrome1_equals_monochrome2():
    inverted = dicom(4095 - PIXELS, PhotometricInterpretation="MONOCHROME1")
    np.testing.assert_array_equal(grey_pixels(read_dataset(inverted)), PIXELS)


CORNER = PIXELS < 500


def padded(pixels, *padding, **tags):
    dataset = read_dataset(dicom(np.zeros_like(pixels), PixelData=pixels.tobytes(), **tags))
    for tag, value in zip(("PixelPaddingValue", "PixelPaddingRangeLimit"), padding, strict=False):
        dataset.add_new(tag, "SS" if value < 0 else "US", value)
    return grey_pixels(dataset)


@pytest.mark.parametrize(
    ("stored", "padding"), [(63536, [63536]), (63536, [-2000]), (60000 + PIXELS, [61000, 60000])]
)
def test_padding_in_ct_is_air(stored, padding):
    pixels, tags = np.where(CORNER, stored, PIXELS).astype(np.uint16), {"BitsStored": 16, "HighBit": 15}
    values = padded(pixels, *padding, Modality="CT", RescaleIntercept=-1024, **tags)
    np.testing.assert_array_equal(values, np.where(CORNER, -1000, PIXELS - 1024.0))


def test_padding_that_the_stored_bits_cut_short_is_air():
    pixels = np.where(CORNER, 63536, PIXELS).astype(np.uint16)
    values = padded(pixels, 63536, Modality="CT", RescaleIntercept=-1024, BitsStored=12, HighBit=11)
    np.testing.assert_array_equal(values, np.where(CORNER, -1000, PIXELS - 1024.0))


def test_other_padding_is_never_brighter_than_the_image_nor_below_zero():
    darkest = PIXELS[~CORNER].min()
    for values, expected in (
        (padded(np.where(CORNER, 4095, PIXELS), 4095), darkest),
        (padded(np.where(CORNER, 0, 4095 - PIXELS), 0, PhotometricInterpretation="MONOCHROME1"), darkest),
        (padded(np.where(CORNER, 0, PIXELS), 0), 0),
        (padded(np.where(CORNER, -2000, PIXELS.astype(np.int16)), -2000, BitsStored=16), 0),
    ):
        np.testing.assert_array_equal(values, np.where(CORNER, expected, PIXELS))


def test_water_is_kept_where_the_padding_value_is_also_water():
    pixels = np.where(CORNER, 0, PIXELS.astype(np.int16) - 2001)
    pixels[20, 30] = 0
    np.testing.assert_array_equal(padded(pixels, 0, Modality="CT"), np.where(CORNER, -1000, pixels))


def test_a_file_without_a_preamble_is_read():
    data = dicom(bare=True)
    assert is_dicom(data) and not is_dicom(bytes(imagecodecs.png_encode(PIXELS)))
    np.testing.assert_array_equal(stored_pixels(read_dataset(data)), PIXELS)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, *ENCODERS], ids=lambda syntax: syntax.keyword)
def test_a_file_cut_short_is_unreadable(syntax):
    with pytest.raises(CaseError, match=r"^unreadable"):
        stored_pixels(read_dataset(dicom(syntax=syntax)[:-60]))


@pytest.mark.parametrize("syntax", ENCODERS, ids=lambda syntax: syntax.keyword)
def test_a_frame_cut_short_is_unreadable(syntax):
    frame = bytes(ENCODERS[syntax](PIXELS))[:-60]
    with pytest.raises(CaseError, match=r"^unreadable"):
        stored_pixels(read_dataset(dicom(syntax=syntax, frame=frame)))


def test_an_unknown_compression_is_refused_from_the_header():
    header = read_dataset(dicom(syntax=uid.MPEG2MPML, frame=b"film"), header_only=True)
    with pytest.raises(CaseError, match=r"^unsupported.*MPEG2"):
        check_decodable(header)


def deflated_with(tail, megabytes):
    """Return a deflated file whose header is followed by ``tail``, and then by zeros."""
    data = dicom(syntax=uid.DeflatedExplicitVRLittleEndian, PatientID="p")
    start = 144 + int.from_bytes(data[140:144], "little")
    header = zlib.decompress(data[start:], -15).partition(b"\xe0\x7f\x10\x00")[0]
    packer = zlib.compressobj(wbits=-15)
    blocks = [
        packer.compress(each) + packer.flush(zlib.Z_FULL_FLUSH) for each in (header + tail, bytes(2**20))
    ]
    return data[:start] + blocks[0] + blocks[1] * megabytes + packer.flush()


def element(group, number, length):
    return struct.pack("<HH2sHI", group, number, b"OW", 0, length)


def test_a_deflated_file_is_inflated_no_further_than_its_header_calls_for():
    padded = deflated_with(element(0x7FE0, 0x10, PIXELS.nbytes) + PIXELS.tobytes(), 2000)
    pixels, private = (
        deflated_with(element(*tag, 2000 * 2**20), 2000) for tag in ((0x7FE0, 0x10), (0x29, 0x1010))
    )
    with allocating_under(5):
        np.testing.assert_array_equal(stored_pixels(read_dataset(padded)), PIXELS)
        assert patient_id(io.BytesIO(pixels)) == "p"
        for data in (pixels, private):
            with pytest.raises(CaseError, match="over the limit of 128 MB"):
                read_dataset(data)


def test_a_deflated_file_that_is_cut_short_is_refused():
    with pytest.raises(CaseError, match="truncated"):
        read_dataset(dicom(syntax=uid.DeflatedExplicitVRLittleEndian)[:-40])


@pytest.mark.parametrize("syntax", [uid.JPEGLosslessSV1, uid.JPEGLSLossless])
def test_a_frame_larger_than_its_header_says_is_not_decoded(syntax):
    data = dicom(syntax=syntax, frame=bytes(ENCODERS[syntax](np.zeros((3000, 3000), np.uint16))))
    with allocating_under(10), pytest.raises(CaseError, match="damaged"):
        stored_pixels(read_dataset(data))


@pytest.mark.parametrize("pixels", [PIXELS, PIXELS.astype(np.int16) - 2000], ids=["unsigned", "signed"])
@pytest.mark.parametrize(
    ("high_bit", "shift", "noise"), [(15, 4, 0), (15, 4, 5), (13, 2, 0), (15, 0, 0), (0, 0, 0)]
)
def test_the_stored_bits_end_at_high_bit_unless_the_values_show_that_it_is_wrong(
    pixels, high_bit, shift, noise
):
    data = dicom(pixels, HighBit=high_bit, PixelData=((pixels << shift) + noise).tobytes())
    np.testing.assert_array_equal(stored_pixels(read_dataset(data)), pixels)
