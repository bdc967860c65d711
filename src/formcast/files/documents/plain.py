"""The text of a plain file, a web page or a part of an e-mail."""

import io
import re

from formcast.files.encoding import detect_encoding
from formcast.files.errors import FileError, UnknownFormatError

_SUPERSETS = {
    "iso-8859-1": "cp1252",
    "iso-8859-9": "cp1254",
    "iso-8859-8-i": "cp1255",
    "gb2312": "gb18030",
    "shift_jis": "cp932",
    "euc-kr": "cp949",
    "ks_c_5601-1987": "cp949",
    "windows-874": "cp874",
    "ascii": None,
    "us-ascii": None,
    "unknown-8bit": None,
}
"""What mail programs and browsers take a declared charset for. With `None` it is detected."""
_CONTROL = re.compile("[\1-\x08\x0e-\x19]")


def decoded(
    name: str, data: bytes, encoding: str | None = None, declared: str | None = None
) -> str:
    """`encoding` is given by the user. `declared` is what the file states, which may be wrong."""
    if encoding is None:
        encoding = detect_encoding(io.BytesIO(data))
        if declared and (data.isascii() or not encoding.startswith("utf")) and b"\0" not in data:
            encoding = _SUPERSETS.get(declared.lower(), declared) or encoding
    try:
        text = data.decode(encoding)
    except LookupError:
        raise FileError(f"{name}: the encoding {encoding} is unknown: try utf-8") from None
    except UnicodeError:
        if _CONTROL.search(data[:4096].decode("latin-1")):
            raise UnknownFormatError(name) from None
        raise FileError(f"{name} is not {encoding} text throughout: save it as UTF-8") from None
    if len(_CONTROL.findall(text, 0, 4096)) > 40:
        raise UnknownFormatError(name)
    return re.sub("\r\n?", "\n", text.replace("\0", "").removeprefix("\ufeff").rstrip("\x1a"))
