"""The bytes of the debug sections, addressed by their offsets in a linked file."""

import cython
from cython.cimports.fitlink.dwarf.sections import SECTION_COUNT
from cython.cimports.fitlink.native.bytes import span_of
from cython.cimports.fitlink.native.cursor import Cursor, CursorRef
from cython.cimports.fitlink.native.memory import Arena
from cython.cimports.fitlink.native.types import Index, Span, SpanRef, Text, u64

from fitlink.diagnostics import error, show

SECTION_NAMES = (
    b".debug_info",
    b".debug_types",
    b".debug_abbrev",
    b".debug_addr",
    b".debug_ranges",
    b".debug_rnglists",
    b".debug_str",
    b".debug_str_offsets",
    b".debug_line",
    b".debug_line_str",
    b".debug_names",
    b".debug_gnu_pubnames",
    b".debug_gnu_pubtypes",
)


class Sections:
    """Sections that are in memory, by name. A link overrides `open` to make bytes on demand."""

    def __init__(self, contents: dict[bytes, bytes], place: str) -> None:
        self.arena, self.place = Arena(), place
        self.contents = {name: contents.get(name, b"") for name in SECTION_NAMES}
        self.spans = cython.cast(SpanRef, self.arena.allocate(SECTION_COUNT * cython.sizeof(Span)))
        for section in range(SECTION_COUNT):
            self.spans[section] = span_of(self.contents[SECTION_NAMES[section]])

    def open(self, cursor: CursorRef, section: Index, offset: u64, size: u64) -> cython.int:
        """Point a cursor at `size` bytes, or at as many as there are."""
        span = self.spans[section]
        left: u64 = span.size - offset if offset < span.size else 0
        cursor[0] = Cursor(span.data, offset, offset + min(size, left), False)
        return 0

    def place_of(self, section: Index, offset: u64) -> str:
        return f"{self.place}:({show(SECTION_NAMES[section])}+{int(offset):#x})"

    def damaged(self, section: Index, offset: u64, problem: Text) -> cython.int:
        message = f"cannot read the debug information: {show(problem)}"
        raise error("damaged-input", message, place=self.place_of(section, offset))
