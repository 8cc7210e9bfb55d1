"""The files that containers are read from, and those that their contents are extracted to."""

from __future__ import annotations

import os
import re
import stat

from fitlink.files import load_file, read_file, show_path
from fitlink.parameters import Source as Source

LONGEST_STEM = 100


def view_of(source: Source) -> tuple[memoryview, str]:
    """Return the bytes and the name of a path, or of the bytes themselves."""
    if isinstance(source, str | os.PathLike):
        piped = os.path.exists(source) and stat.S_ISFIFO(os.stat(source).st_mode)
        return memoryview(read_file(source)) if piped else load_file(source), show_path(source)
    return memoryview(source).cast("B"), "<memory>"


def numbered_path(folder: str | os.PathLike[str], index: int, label: str, suffix: str) -> str:
    """The number keeps names apart. The label comes from an input, so it is sanitized."""
    stem = re.sub(r"[^\w+-]", "_", label, flags=re.ASCII)[:LONGEST_STEM]
    return os.path.join(folder, f"{index:04}-{stem}.{suffix}")
