"""DICOM bytes to headers and pixels, for every reader.

The module is also the pydicom plug-in through which imagecodecs decodes every kind of JPEG, grey or colour.
It reads 12-bit lossy JPEG, which pydicom's permissively licensed plug-ins refuse.
"""

import io
from contextlib import AbstractContextManager
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.pixels import apply_modality_lut, as_pixel_options, get_decoder
from pydicom.pixels.decoders.base import Decoder, DecodeRunner

from pathdist.errors import CaseError
from pathdist_storage.readers.deflated import is_deflated, read_deflated
from pathdist_storage.readers.padding import blank_padding
from pathdist_storage.readers.quiet import decoding

_JPEGS = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)
_END_OF_IMAGE = b"\xff\xd9"
# Old archives hold files with no preamble, which start with a tag of group 2 or 8.
_BARE_STARTS = (b"\x02\x00", b"\x08\x00")


def is_dicom(data: bytes) -> bool:
    """Tell DICOM by its first 132 bytes, as exports often have no file extension."""
    return data[128:132] == b"DICM" or (data[:2] in _BARE_STARTS and data[3:4] == b"\x00")


def parsing() -> AbstractContextManager[None]:
    """Wrap the use of a dataset, which pydicom parses lazily: any failure becomes a ``CaseError``."""
    return decoding("the DICOM file")


def read_dataset(data: bytes | BinaryIO, *, header_only: bool = False) -> Dataset:
    """Parse a DICOM file. Pixels stay encoded until ``stored_pixels`` or ``grey_pixels``."""
    with parsing():
        file = io.BytesIO(data) if isinstance(data, bytes) else data
        if is_deflated(file):
            dataset = read_deflated(file, header_only=header_only)
        else:
            dataset = pydicom.dcmread(file, stop_before_pixels=header_only, force=True)
        if "SOPClassUID" not in dataset and "MediaStorageSOPClassUID" not in dataset.file_meta:
            raise CaseError("unreadable: the DICOM header is missing or cut short; export the file again")
        if "TransferSyntaxUID" not in dataset.file_meta:
            implicit = dataset.original_encoding[0]
            dataset.file_meta.TransferSyntaxUID = (
                uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
            )
        return dataset


def check_decodable(dataset: Dataset) -> None:
    """Refuse, from the header alone, a compression that no decoder reads."""
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        get_decoder(syntax)
    except NotImplementedError:
        raise CaseError(
            f"unsupported: no decoder for the transfer syntax '{syntax.name}'; "
            "export the image uncompressed, or as JPEG Lossless, JPEG-LS or JPEG 2000"
        ) from None


def stored_pixels(dataset: Dataset) -> NDArray[Any]:
    """Return the stored values, ([frames,] rows, columns[, 3]). YCbCr becomes RGB."""
    check_decodable(dataset)
    decoder = get_decoder(dataset.file_meta.TransferSyntaxUID)
    if is_available(decoder.UID):
        decoder = Decoder(decoder.UID)  # pydicom's own is shared with the rest of the process
        decoder.add_plugin("imagecodecs", (__name__, "_decode_frame"))
    with parsing():
        options, bits = as_pixel_options(dataset), dataset.BitsStored
        # A JPEG holds only the stored bits. Elsewhere they end at HighBit, which pydicom does not read.
        top = (dataset.get("HighBit") or 0) + 1
        if is_available(decoder.UID) or not bits < top <= dataset.BitsAllocated:
            return decoder.as_array(dataset, **options)[0]
        options["bits_stored"] = top
        cells = decoder.as_array(dataset, **options)[0]
        # Some writers give the cell's top bit, whatever they store. Their values never reach it, yet fill
        # the bits below the declared ones.
        fits = np.isin(cells >> (bits - dataset.PixelRepresentation), (0, -1)).all()
        return cells if fits and (cells % 2 ** (top - bits)).any() else cells >> (top - bits)


def grey_pixels(dataset: Dataset) -> NDArray[np.float32]:
    """Return ([frames,] rows, columns) in the modality's units (HU for CT), with dense matter bright.

    MONOCHROME1 is mirrored within its stored range, so it equals the MONOCHROME2 encoding of the same
    image. Padding is made as dark as empty space. No display window is applied.
    """
    stored = stored_pixels(dataset)
    with parsing():
        inverted = dataset.PhotometricInterpretation == "MONOCHROME1"
        lowest = -(2 ** (dataset.BitsStored - 1)) if dataset.PixelRepresentation else 0
        ends = np.array([lowest, lowest + 2**dataset.BitsStored - 1])
        if dataset.get("ModalityLUTSequence"):
            values = apply_modality_lut(stored, dataset).astype(np.float32)
            mirror = float(apply_modality_lut(ends, dataset).sum())
        else:
            slope, intercept = dataset.get("RescaleSlope") or 1, dataset.get("RescaleIntercept") or 0
            values = stored.astype(np.float32)
            values *= float(slope)
            values += float(intercept)
            mirror = float(ends.sum() * slope + 2 * intercept)
        if inverted:
            np.subtract(mirror, values, out=values)
        blank_padding(values, stored, dataset)
        return values


def is_available(syntax: str) -> bool:
    """Tell pydicom which transfer syntaxes the plug-in decodes."""
    return syntax in _JPEGS


def _decode_frame(source: bytes, runner: DecodeRunner) -> bytes:
    # A frame that claims more pixels than its header fails before it is decoded.
    room: Any = bytearray(2 * runner.rows * runner.columns * runner.samples_per_pixel)
    if runner.transfer_syntax in uid.JPEG2000TransferSyntaxes:
        frame = imagecodecs.jpeg2k_decode(source)
    elif _END_OF_IMAGE not in source:
        raise EOFError  # libjpeg would fill in the rest, and CharLS takes seconds to fail
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        frame = imagecodecs.jpegls_decode(source, out=room)
    else:
        # With one space in and out nothing is converted. pydicom does that, as the header says.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        frame = imagecodecs.jpeg8_decode(source, colorspace=space, outcolorspace=space, out=room)
    if frame.shape[:2] != (runner.rows, runner.columns):
        raise ValueError("the frame's size differs from the header's")
    runner.set_option("planar_configuration", 0)  # colours come interleaved, whatever the header says
    return frame.astype(f"<{frame.dtype.kind}{runner.bits_allocated // 8}", copy=False).tobytes()
