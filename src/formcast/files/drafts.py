"""Keeps a file that is made from others as private as they are."""

import os
import stat
from pathlib import Path


def restrict(draft: Path, limits: list[os.stat_result]) -> None:
    """Takes from `draft` each permission that one of the other files does not give."""
    own = draft.stat()
    mode = usual = stat.S_IMODE(own.st_mode)
    for limit in limits:
        group, others = limit.st_mode >> 3 & 7, limit.st_mode & 7
        if limit.st_gid != own.st_gid:
            # Someone in only one of the two groups counts among "others" for the other file.
            group = others = group & others
        mode &= stat.S_IRWXU | group << 3 | others
    if mode != usual:
        draft.chmod(mode)
