"""`Document`: what a task works on, which is a text, some images, or both."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass

from formcast.chat.images import Image, is_image, read_image
from formcast.errors import OptionError

_SHORT_CHARACTERS = 400
"""A text up to this length is a few sentences, as the built-in demonstrations are."""


@dataclass(frozen=True, slots=True)
class Document:
    text: str
    images: tuple[Image, ...] = ()
    seed: int = 0
    example_text: str | None = None
    """Set when an example is held out, so that the prompt does not show its answer."""

    @property
    def is_short(self) -> bool:
        return len(self.text) <= _SHORT_CHARACTERS

    @property
    def is_plain_text(self) -> bool:
        """Whether the document has some words and no images."""
        return bool(self.text.strip()) and not self.images

    def check(self, name: str = "the text") -> None:
        """Raises unless there is something to read."""
        if not self.images and not self.text.strip():
            raise OptionError(f"{name} is empty: give some words, or leave it out")
        try:
            self.text.encode()
        except UnicodeEncodeError as error:
            raise OptionError(
                f"{name} has a lone surrogate at character {error.start:,}, which is not text: "
                "remove it"
            ) from None


def documents_of(given: object) -> tuple[list[Document], bool]:
    """The documents in `given`, and whether they came as a batch."""
    is_single = isinstance(given, str | Mapping | Set) or is_image(given) or _is_mixed(given)
    if is_single or not isinstance(given, Iterable):
        return [document_of(given, "the text")], False
    return [document_of(item, f"text {place}") for place, item in enumerate(given)], True


def document_of(given: object, name: str) -> Document:
    """From a string, an image, or a tuple of images and strings. Errors call it `name`."""
    pieces = given if isinstance(given, tuple) and _is_mixed(given) else (given,)
    if not all(isinstance(piece, str) or is_image(piece) for piece in pieces):
        raise OptionError(
            f"{name} is of type {type(given).__name__}: give a str or an image. A task writes its "
            "own prompt; for chat messages use a Generator"
        )
    text = "\n".join(piece for piece in pieces if isinstance(piece, str))
    try:
        return Document(text, tuple(read_image(piece, name) for piece in pieces if is_image(piece)))
    except OptionError as error:
        hint = "For a PDF or another document, give its text: formcast.read_document(path)"
        raise OptionError(f"{error}\n{hint}") from None


def _is_mixed(given: object) -> bool:
    """Whether `given` is a tuple with both images and strings. Any other tuple is a batch."""
    if not isinstance(given, tuple):
        return False
    return any(map(is_image, given)) and any(isinstance(piece, str) for piece in given)
