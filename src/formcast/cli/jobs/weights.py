"""Tells whether a model's name still stands for the same files, as after training it does not."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

_PATTERNS = ("*.safetensors", "*.bin", "chat_template.*", "config.json", "tokenizer_config.json")
_BLOCK, _BLOCKS = 1 << 12, 1024


def weights_digest(name: str) -> str | None:
    """A hash of the files of a model that has been loaded, or `None` if they cannot be found.

    Reading all of a large model would take minutes. Training changes nearly every block of the
    layers that it touches, so a thousand blocks from all over each file are enough.
    """
    if not (files := _files(name)):
        return None
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            for offset in range(0, size, max(size // _BLOCKS, _BLOCK)):
                file.seek(offset)
                digest.update(file.read(_BLOCK))
        digest.update(str(size).encode())
    return digest.hexdigest()[:12]


def _files(name: str) -> list[Path]:
    if os.path.isfile(name):
        return [Path(name)]
    folder = Path(name) if os.path.isdir(name) else _downloaded(name)
    found = {path for pattern in _PATTERNS for path in folder.glob(pattern)} if folder else set()
    # Of two forms of the same weights, transformers reads only the safetensors.
    has_safetensors = any(path.suffix == ".safetensors" for path in found)
    return sorted(path for path in found if not (has_safetensors and path.suffix == ".bin"))


def _downloaded(name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):
        if isinstance(config := try_to_load_from_cache(name, "config.json"), str):
            return Path(config).parent
    return None
