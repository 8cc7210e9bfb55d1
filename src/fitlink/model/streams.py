"""Sections whose bytes are made only as they are written, and so are never all in memory."""

import cython
from cython.cimports.fitlink.native.memory import WordVector
from cython.cimports.fitlink.native.types import Bytes, Index


class Stream:
    """The contents of an output section, in place of any members."""

    def __init__(self) -> None:
        self.ends: WordVector

    def render(self, part: Index, target: Bytes) -> cython.int:
        """Write every byte of one part. Any thread may ask for any part, and more than once."""
        return 0
