"""A photograph's bytes as RGB pixels: JPEG, PNG, TIFF or DICOM."""

import io
import warnings

import numpy as np
from PIL import Image, ImageOps

from fedmedi.arrays import Array

MAX_PIXELS = 80_000_000
# Our own limit is lower than the one that Pillow warns at.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Unreadable(Exception):
    """The text continues from the file's name."""


def decode(content: bytes, side: int) -> Array:
    """[height, width, 3], reduced as far as leaves both sides at least `side` long."""
    try:
        image = _dicom(content) if content[128:132] == b"DICM" else _picture(content, side)
        return np.asarray(image.reduce(max(1, min(image.size) // side)))
    except Unreadable:
        raise
    except Image.DecompressionBombError:
        raise _too_large() from None
    except Exception:  # The decoders raise many kinds.
        raise Unreadable("is damaged, or is no JPEG, PNG, TIFF or DICOM image") from None


def _picture(content: bytes, side: int) -> Image.Image:
    image = Image.open(io.BytesIO(content), formats=["JPEG", "PNG", "TIFF"])
    if image.width * image.height > MAX_PIXELS:
        raise _too_large()
    # A JPEG decodes several times as fast at a fraction of its size.
    image.draft("RGB", (side, side))
    upright = ImageOps.exif_transpose(image)
    # Pillow would clip 16-bit grey, not scale it.
    return (upright.point(lambda v: v / 257) if upright.mode == "I;16" else upright).convert("RGB")


def _dicom(content: bytes) -> Image.Image:
    import pydicom
    from pydicom.pixels.utils import pixel_array

    dataset = pydicom.dcmread(io.BytesIO(content))
    if dataset.Rows * dataset.Columns > MAX_PIXELS:
        raise _too_large()
    pixels = pixel_array(dataset, index=0) >> max(0, dataset.BitsStored - 8)
    return Image.fromarray(pixels.astype(np.uint8)).convert("RGB")


def _too_large() -> Unreadable:
    return Unreadable(f"has more than the limit of {MAX_PIXELS // 10**6} megapixels")
