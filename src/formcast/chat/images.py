"""Images in messages: reading and checking them, and putting them among a prompt's tokens.

An image reaches the model in three steps. `take_images` replaces it in its message with `{"type":
"image"}`. The chat template writes a placeholder token for that part. The back end's `place_images`
then expands each placeholder into the image's tokens:

    [{"type": "image", "image": "receipt.png"}, {"type": "text", "text": "Total?"}]
    User:<image>Total?
    User:<start><image><image><image><image><end>Total?      with Media(start=2, length=6)
"""

from __future__ import annotations

import base64
import hashlib
import io
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import PIL.Image
import PIL.ImageOps

from formcast.errors import FormcastError, LimitError, ModelError, OptionError

if TYPE_CHECKING:
    from formcast.backends.protocol import Message

# Pillow reads many more, some by handing the file to another program.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_DATA_URL = re.compile(r"data:[^,]*;base64,", re.IGNORECASE)
_MEDIA_KINDS = re.compile("image|audio|video|file|document")
_IMAGE_PART = '{"type": "image", "image": ...}'


@dataclass(frozen=True, slots=True)
class ImageLimits:
    """Limits on a prompt's images. The server sets tighter ones for its clients."""

    paths: bool = True
    """Whether an image may name a file on this machine."""
    count: int | None = None
    """The most images in one prompt, beyond what the model's context allows."""
    bytes: int = 64 << 20
    """The largest file."""
    pixels: int = 80_000_000
    """The largest width times height. A small file can unpack to gigabytes."""


_DEFAULT_LIMITS = ImageLimits()


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Image:
    """An image that has been checked. Two are equal if they were read from the same data."""

    digest: bytes = field(repr=False)
    size: tuple[int, int] = field(compare=False)
    # A file stays compressed, so a batch of photographs takes no more memory than disk space.
    _source: bytes | PIL.Image.Image = field(compare=False, repr=False)

    def pixels(self) -> PIL.Image.Image:
        """The picture in RGB, upright and on a white background."""
        source = self._source
        return _as_seen(_open(source)) if isinstance(source, bytes) else source


def is_image(value: object) -> bool:
    """Whether `value` is an image, where either is accepted. A `str` always counts as text."""
    return isinstance(value, Image | PIL.Image.Image | bytes | bytearray | os.PathLike)


def read_image(
    value: object, place: str = "the image", limits: ImageLimits = _DEFAULT_LIMITS
) -> Image:
    """A PIL image, a path, a file's bytes or a `data:` URL, checked. Errors name `place`."""
    match value:
        case Image():
            return value
        case PIL.Image.Image():
            with _decoding(place):
                pixels = _checked_pixels(value, place, limits)
            digest = hashlib.sha256(repr(pixels.size).encode() + pixels.tobytes()).digest()
            return Image(digest, pixels.size, pixels)
        case bytes() | bytearray():
            return _from_bytes(bytes(value), place, limits)
        case str() if value[:5].lower() == "data:" or _URL.match(value):
            return _from_url(value, place, limits)
        case str() | os.PathLike():
            return _from_path(os.fspath(value), place, limits)
    given = "missing" if value is None else f"of type {type(value).__name__}"
    raise OptionError(f"{place} is {given}: give a PIL image, a path, or the bytes of a file")


def with_images_read(
    messages: Sequence[Message], limits: ImageLimits = _DEFAULT_LIMITS
) -> list[Message]:
    """`messages` with an `Image` in each image part, so that no file is needed again."""
    return _replace_images(messages, limits, lambda image: {"type": "image", "image": image})


def take_images(messages: Sequence[Message]) -> tuple[list[Message], list[Image]]:
    """`messages` as a chat template takes them, and the images that were in them, in order."""
    images: list[Image] = []

    def take(image: Image) -> dict[str, Any]:
        images.append(image)
        return {"type": "image"}

    return _replace_images(messages, _DEFAULT_LIMITS, take), images


def no_vision_error(reason: str) -> ModelError:
    return ModelError(f"this model cannot be given an image: {reason}")


def _replace_images(
    messages: Sequence[Message], limits: ImageLimits, replace: Callable[[Image], dict[str, Any]]
) -> list[Message]:
    """Reads each image part and replaces it. Refuses whatever else a template would drop."""
    replaced = list(messages)
    found = list(_image_parts(messages))
    if limits.count is not None and len(found) > limits.count:
        raise LimitError(f"the messages hold {len(found)} images: send at most {limits.count}")
    for at, index in found:
        content = list(replaced[at]["content"])
        image = _read_part(content[index], f"the image in messages[{at}].content[{index}]", limits)
        content[index] = replace(image)
        replaced[at] = {**replaced[at], "content": content}
    return replaced


def _image_parts(messages: Sequence[Message]) -> Iterator[tuple[int, int]]:
    """The place of each image, as the index of its message and of its part."""
    for at, message in enumerate(messages):
        content, role = message.get("content"), message.get("role")
        if message.get("images") or is_image(content) or _kind(content, role) is not None:
            raise OptionError(
                f"messages[{at}] holds media outside a list of content parts\n"
                f"Make its content a list, with each image as {_IMAGE_PART}"
            )
        for index, part in enumerate(content if isinstance(content, list | tuple) else ()):
            where, kind = f"messages[{at}].content[{index}]", _kind(part, role)
            if is_image(part):
                raise OptionError(f"{where} is a bare image: write it as {_IMAGE_PART}")
            if kind in ("image", "image_url"):
                yield at, index
            elif kind is not None:
                raise OptionError(
                    f"{where} is a part of type {kind!r}, which cannot be given to the model\n"
                    f"Give text, or an image as {_IMAGE_PART}"
                )


def _kind(part: object, role: object) -> str | None:
    """The part's type if it is an image or unsupported; `None` if the template handles it."""
    if not isinstance(part, Mapping) or not isinstance(kind := part.get("type"), str):
        return None
    is_media = _MEDIA_KINDS.search(kind) is not None
    match role:
        case "tool":  # A result may be any data, such as {"type": "file", "size": 3}.
            return kind if is_media and kind in part else None
        case "assistant":  # Templates know parts for reasoning and for calls.
            return kind if is_media else None
    return kind if is_media or not isinstance(part.get("text"), str) else None


def _read_part(part: Mapping[str, Any], place: str, limits: ImageLimits) -> Image:
    match part:
        case {"image_url": {"url": str(url)} | str(url)} | {"url": str(url)}:
            return _from_url(url, place, limits)
        case {"type": "image_url"}:
            raise OptionError(f'{place} has no URL: give "image_url": {{"url": "data:..."}}')
    return read_image(part.get("image", part.get("path")), place, limits)


def _from_url(url: str, place: str, limits: ImageLimits) -> Image:
    if (header := _DATA_URL.match(url)) is None:
        raise OptionError(
            f"{place} is at {url[:60]!r}, and Formcast fetches nothing\n"
            "Send the image itself, as data:image/png;base64,..."
        )
    try:
        data = base64.b64decode("".join(url[header.end() :].split()), validate=True)
    except ValueError as error:
        raise OptionError(f"{place} is not valid base64 ({error}): encode it again") from None
    return _from_bytes(data, place, limits)


def _from_path(path: str, place: str, limits: ImageLimits) -> Image:
    if not limits.paths:
        raise OptionError(
            f"{place} names a file, which is not allowed here\n"
            "Send the image itself, as data:image/png;base64,..."
        )
    place = f"{place} ({path[:200]})"
    try:
        with open(path, "rb") as file:
            data = file.read(limits.bytes + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise OptionError(f"cannot open {place}: {cause}\nGive the path of an image") from error
    return _from_bytes(data, place, limits)


def _from_bytes(data: bytes, place: str, limits: ImageLimits) -> Image:
    if len(data) > limits.bytes:
        raise LimitError(f"{place} is over {limits.bytes:,} bytes: scale it down, or use JPEG")
    with _decoding(place), _open(data) as image:
        # The further frames of a phone's JPEG (MPO) are previews and depth maps.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            raise OptionError(f"{place} has several pages or frames: give each as its own image")
        # Decode the whole file now, since nothing less detects a truncated one.
        size = _checked_pixels(image, place, limits).size
    return Image(hashlib.sha256(data).digest(), size, data)


def _open(data: bytes) -> PIL.Image.Image:
    return PIL.Image.open(io.BytesIO(data), formats=_FORMATS)


def _checked_pixels(image: PIL.Image.Image, place: str, limits: ImageLimits) -> PIL.Image.Image:
    width, height = image.size
    if width * height > limits.pixels:
        raise LimitError(
            f"{place} is {width:,} by {height:,}, which is over {limits.pixels:,} pixels\n"
            "Scale it down"
        )
    if not width * height:
        raise OptionError(f"{place} is {width} by {height}: give one that has pixels")
    if image.mode in ("I", "F"):
        raise OptionError(
            f"{place} has 32-bit pixels, whose range is unknown\nScale them to 8 bits first"
        )
    return _as_seen(image)


def _as_seen(image: PIL.Image.Image) -> PIL.Image.Image:
    """A copy in RGB: upright, and on white. `convert` alone would show clear pixels as black."""
    image = PIL.ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        image = image.convert("I").point(lambda level: level / 257)
    if image.has_transparency_data:
        paper = PIL.Image.new("RGBA", image.size, "white")
        image = PIL.Image.alpha_composite(paper, image.convert("RGBA"))
    return image.convert("RGB")


@contextmanager
def _decoding(place: str) -> Iterator[None]:
    try:
        yield
    except FormcastError:
        raise
    except (PIL.Image.DecompressionBombError, PIL.Image.DecompressionBombWarning) as error:
        raise LimitError(f"{place} has too many pixels: scale it down") from error
    except PIL.UnidentifiedImageError:
        raise OptionError(
            f"{place} is damaged, or is not an image\nGive one of {', '.join(_FORMATS)}"
        ) from None
    except Exception as error:  # Each of Pillow's decoders fails in its own way.
        raise OptionError(f"{place} is damaged: {error}\nSave or send it again") from error
