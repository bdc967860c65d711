"""A scan that was saved as an image file."""

import io
from functools import partial

import PIL.Image

from formcast.files.documents.document import Document
from formcast.files.errors import FileError


def read_picture(name: str, data: bytes) -> Document:
    """A TIFF has a frame for each page. Any other image is one page."""
    if not data.startswith((b"II", b"MM")):
        return Document(name, "", (lambda: data,), needs_vision=True)
    try:
        with PIL.Image.open(io.BytesIO(data), formats=["TIFF"]) as image:
            frames = range(getattr(image, "n_frames", 1))
    except Exception as error:  # Each of Pillow's decoders fails in its own way.
        raise FileError(f"{name} is a damaged TIFF ({error}): scan it again") from None
    return Document(name, "", tuple(partial(_frame, name, data, at) for at in frames), True)


def as_png(image: PIL.Image.Image) -> bytes:
    file = io.BytesIO()
    (image.convert("RGB") if image.mode == "CMYK" else image).save(file, "PNG", compress_level=1)
    return file.getvalue()


def _frame(name: str, data: bytes, number: int) -> bytes:
    try:
        with PIL.Image.open(io.BytesIO(data), formats=["TIFF"]) as image:
            image.seek(number)
            return as_png(image)
    except Exception as error:
        raise FileError(f"{name}, page {number + 1} is damaged ({error}): scan it again") from None
