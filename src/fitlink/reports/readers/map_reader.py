"""Reading regions and input sections from a map file: GNU ld's, which is also ours, or lld's."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from fitlink.diagnostics import error, show
from fitlink.files import split_encoding
from fitlink.reports import item_kinds
from fitlink.reports.memories import ReportRegion
from fitlink.reports.model import LINKER, Owner, kind_of_move
from fitlink.reports.rows import RowTable

if TYPE_CHECKING:
    from fitlink.reports.memories import Section

NUMBER = rb"0x([0-9a-f]{1,16})"
GNU_HEADING = b"\nLinker script and memory map"
GNU_REGIONS, GNU_END = b"Memory Configuration\n", b"\nOUTPUT("
GNU_REGION = re.compile(rb"^(\S+) +%s +%s *(\S*)" % (NUMBER, NUMBER), re.MULTILINE)
# Either a name, perhaps alone on its line, an address and a size, or a move of the counter.
GNU_ENTRY = re.compile(
    rb"^(?:( ?)(\S+)\n?| {16}) *+%s ++(?:%s\b ?(.*)|\. = (.*))" % (NUMBER, NUMBER), re.MULTILINE
)
LLD_HEADING = re.compile(rb" *VMA +LMA +Size +Align +Out +In +Symbol\n")
LLD_ENTRY = re.compile(
    rb"^ *+([0-9a-f]{1,16}) ++[0-9a-f]++ ++([0-9a-f]{1,16}) ++\d++ ( {8})?(\S.*)", re.MULTILINE
)


class MapReader:
    """`sections` are the linked file's, and the map must agree with them."""

    def __init__(self, text: bytes, path: str, sections: list[Section]) -> None:
        self.regions: list[ReportRegion] = []
        self.owners = [Owner()]
        self.inputs = RowTable()
        self.numbers = {LINKER: 0, b"<internal>": 0, b"": 0}
        self.unseen = {(each.name, each.address, each.size): i for i, each in enumerate(sections)}
        self.section: int | None = None
        self.pending: tuple[int, int, bytes, int, int] | None = None

        encoding, text = split_encoding(text)
        if encoding != "utf-8":  # PowerShell's `>` writes UTF-16.
            text = text.decode(encoding, "replace").encode()
        text = b"\n".join(map(bytes.rstrip, text.split(b"\n")))  # A terminal pads what is copied.
        if LLD_HEADING.match(text):
            self._read_lld(text)
        elif GNU_HEADING in text:
            if GNU_REGIONS not in text or GNU_END not in text:
                raise error("damaged-input", "this map lacks its start or its end", place=path)
            self._read_gnu(text)
        else:
            raise error("foreign-input", "not a map from fitlink, GNU ld or lld", place=path)
        self._flush()
        self.inputs.sort()
        for section in (sections[i] for i in self.unseen.values()):
            if section.extent:
                where = f"{section.name} of {section.size} bytes at {section.address:#x}"
                message = f"this map is of another link: it has no {where}"
                raise error("stale-map", message, place=path)

    def _read_gnu(self, text: bytes) -> None:
        head, _, body = text.partition(GNU_HEADING)
        _, _, table = head.rpartition(GNU_REGIONS)
        for name, origin, length, attributes in GNU_REGION.findall(table):
            if name != b"*default*":
                region = ReportRegion(
                    show(name), int(origin, 16), int(length, 16), show(attributes)
                )
                self.regions.append(region)
        moved_to, moved_by = None, b""
        for match in GNU_ENTRY.finditer(body):
            indent, name, address_digits, size_digits, rest, move = match.groups()
            address, size = int(address_digits, 16), int(size_digits or b"0", 16)
            if move is not None:
                moved_to, moved_by = address, move
            elif name is None:
                if rest.startswith((b"BYTE", b"SHORT", b"LONG", b"QUAD", b"SQUAD")):
                    self._add(address, size, b"", item_kinds.SCRIPT_DATA)
            elif not indent:
                self._start(name, address, size)
            elif name == b"*fill*":
                if address + size == moved_to:
                    self._add(address, size, moved_by, kind_of_move(moved_by))
                else:
                    self._add(address, size, b"", item_kinds.PADDING)
            else:
                self._add_input(address, size, name, rest)

    def _read_lld(self, text: bytes) -> None:
        for match in LLD_ENTRY.finditer(text):
            address, size, rest = int(match[1], 16), int(match[2], 16), match[4]
            label, is_input, name = rest.rpartition(b":(")
            if not match[3]:
                self._start(rest, address, size)
            elif is_input:
                self._add_input(address, size, name.removesuffix(b")"), label)
            elif rest.startswith(b". "):
                self._add(address, size, b"", kind_of_move(rest.partition(b"=")[2].lstrip()))
            elif rest.startswith((b"BYTE", b"SHORT", b"LONG", b"QUAD")):
                self._add(address, size, b"", item_kinds.SCRIPT_DATA)

    def _start(self, name: bytes, address: int, size: int) -> None:
        self._flush()
        self.section = self.unseen.pop((show(name), address, size), None)

    def _add_input(self, address: int, size: int, name: bytes, label: bytes) -> None:
        if label not in self.numbers:
            path, _, member = label[:-1].rpartition(b"(")
            self.numbers[label] = len(self.owners)
            self.owners.append(Owner(path, member) if path and label[-1:] == b")" else Owner(label))
        owner = self.numbers[label]
        kind = item_kinds.UNNAMED
        if not owner and not name.startswith((b".rodata", b".srodata")):  # lld's merged strings
            is_veneer = any(word in name for word in (b"stub", b"thunk", b"glue", b"veneer"))
            kind = item_kinds.VENEER if is_veneer else item_kinds.TABLE
        self._add(address, size, name, kind, owner)

    def _add(self, address: int, size: int, name: bytes, kind: int, owner: int = 0) -> None:
        if size:
            self._flush(address)
            self.pending = address, size, name, kind, owner

    def _flush(self, following: int | None = None) -> None:
        """GNU ld gives a size to a section that was merged away, so each ends at the next."""
        if self.pending and self.section is not None:
            address, size, name, kind, owner = self.pending
            if following is not None and following >= address:
                size = min(size, following - address)
            self.inputs.append(self.section, address, size, name, kind, owner)
        self.pending = None
