"""The bytes of a finished ELF file by their load addresses, and the gaps between them.

A debugger loads sections and a flash tool loads segments, so a gap that is filled gets a section,
`.fill`, and a segment too unless one spans it already. The headers for those go at the end of the
file, which leaves every other byte where it was.
"""

from __future__ import annotations

from fitlink.diagnostics import error
from fitlink.elf import constants as elf
from fitlink.elf.image import Image, ProgramHeader
from fitlink.model.statements import OutputSection
from fitlink.passes.output.flash_formats import overlapping, stored_sections

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.passes.output.headers import OutputFile

FILL_NAME = b".fill"
LARGEST_GAP = 64 << 20
LARGEST_GAP_WITHOUT_REGIONS = 1 << 20
# The positions of fields in the file header, and in a section header.
E_PHOFF, E_SHOFF, E_PHNUM, E_SHNUM, E_SHSTRNDX = 5, 6, 10, 12, 13
SH_OFFSET, SH_SIZE = 4, 5


class LoadImage:
    def __init__(self, file: OutputFile, elf_file: bytes, fill: int) -> None:
        self.file, self.data, self.fill = file, bytearray(elf_file), fill
        self.headers = Image(elf_file)
        self.sections = stored_sections(file.sections)  # By load address, with the filled gaps.
        self.fills: list[OutputSection] = []
        self.new_segments: list[ProgramHeader] = []
        self.start = self.sections[0].load_address if self.sections else 0
        self.end = max((_load_end(section) for section in self.sections), default=0)

    def require_fixed_bytes(self) -> None:
        subject = "--checksum and --gap-fill"
        if overlapping(self.sections):
            raise error("bad-image", f"{subject} need sections that do not overlap")
        if self.file.target.relocator.dynamic and not self.file.options.bare_metal:
            raise error("bad-image", f"{subject} are for an image that no loader changes")

    def gaps(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """The parts of a range that hold nothing."""
        for section in self.sections:
            if start < min(section.load_address, end):
                yield start, min(section.load_address, end)
            start = max(start, _load_end(section))
        if start < end:
            yield start, end

    def fill_gaps(self, start: int, end: int) -> list[tuple[int, int]]:
        """Fill the gaps in a range, and return those that lie between two memories."""
        left = []
        for gap in list(self.gaps(start, end)):
            if self._is_memory(*gap):
                self._fill_gap(*gap)
            else:
                left.append(gap)
        self.sections.sort(key=lambda section: section.load_address)
        return left

    def read(self, start: int, end: int) -> bytes:
        """The range must have no gap."""
        return b"".join(self.data[part] for part in self._file_parts(start, end))

    def write(self, start: int, data: bytes) -> None:
        for part in self._file_parts(start, start + len(data)):
            size = part.stop - part.start
            self.data[part], data = data[:size], data[size:]

    def pieces(self) -> dict[OutputSection, bytes]:
        """Copies of the sections with their bytes, in the order in which one covers another."""
        pieces = {}
        for section in sorted(self.sections, key=lambda section: section.number):
            copy = _loaded_section(section.name, section.load_address, section.size)
            copy.place = section.place
            pieces[copy] = bytes(self.data[section.offset : section.offset + section.size])
        return pieces

    def as_elf(self) -> bytes:
        if not self.fills:
            return bytes(self.data)
        data, layout = self.data.copy(), self.headers.layouts.header
        header = list(layout.unpack_from(data))
        if self.file.options.section_headers:
            table = self._append_section_table(data, header[E_SHOFF], header[E_SHSTRNDX])
            header[E_SHOFF], header[E_SHNUM] = table
        if self.new_segments:
            header[E_PHOFF], header[E_PHNUM] = self._append_segment_table(data)
        layout.pack_into(data, 0, *header)
        return bytes(data)

    def _file_parts(self, start: int, end: int) -> Iterator[slice]:
        for section in self.sections:
            low, high = max(start, section.load_address), min(end, _load_end(section))
            if low < high:
                shift = section.offset - section.load_address
                yield slice(low + shift, high + shift)

    def _is_memory(self, start: int, end: int) -> bool:
        """Whether a gap lies wholly in the script's regions, which may adjoin."""
        regions = sorted((region.origin, region.length) for region in self.file.regions)
        if end - start > (LARGEST_GAP if regions else LARGEST_GAP_WITHOUT_REGIONS):
            return False
        for origin, length in regions:
            if origin <= start < origin + length:
                start = origin + length
        return start >= end or not regions

    def _fill_gap(self, start: int, end: int) -> None:
        """A segment may span all of a gap or a part of it, and then has room for that part."""
        loads = [each for each in self.headers.segments if each.type == elf.PT_LOAD]
        for segment in sorted(loads, key=lambda segment: segment.load_address):
            low = max(start, segment.load_address)
            high = min(end, segment.load_address + segment.file_size)
            if low < high:
                self._fill_outside_segments(start, low)
                inside = low - segment.load_address
                self._add_fill(low, high, segment.address + inside, segment.offset + inside)
                start = high
        self._fill_outside_segments(start, end)

    def _fill_outside_segments(self, start: int, end: int) -> None:
        if size := end - start:
            offset = len(self.data)
            segment = ProgramHeader(elf.PT_LOAD, elf.PF_R, offset, start, start, size, size, 1)
            self.new_segments.append(segment)
            self._add_fill(start, end, start, offset)

    def _add_fill(self, start: int, end: int, address: int, offset: int) -> None:
        section = _loaded_section(FILL_NAME, start, end - start)
        section.address, section.offset = address, offset
        if offset < self.file.segments.headers.size:
            raise error("bad-image", "a gap cannot be filled where the ELF headers are loaded")
        self.data[offset : offset + section.size] = bytes([self.fill]) * section.size
        self.sections.append(section)
        self.fills.append(section)

    def _append_section_table(self, data: bytearray, old: int, names_index: int) -> tuple[int, int]:
        layout, sections = self.headers.layouts.section, self.headers.sections
        if len(sections) + len(self.fills) >= elf.SHN_LORESERVE:
            raise error("too-large", "there are too many sections to add those that fill gaps")
        rows = [list(row) for row in layout.iter_unpack(data[old:][: len(sections) * layout.size])]
        names = bytes(self.headers.contents(sections[names_index]))
        rows[names_index][SH_OFFSET] = len(data)
        rows[names_index][SH_SIZE] = len(names) + len(FILL_NAME) + 1
        data += names + FILL_NAME + b"\0"
        for fill in self.fills:
            place = fill.address, fill.offset, fill.size
            rows.append([len(names), elf.SHT_PROGBITS, elf.SHF_ALLOC, *place, 0, 0, 1, 0])
        return _append_table(data, [layout.pack(*row) for row in rows])

    def _append_segment_table(self, data: bytearray) -> tuple[int, int]:
        """Each new segment goes before the first that is loaded at a higher address."""
        layouts, segments = self.headers.layouts, list(self.headers.segments)
        if any(segment.type == elf.PT_PHDR for segment in segments):
            raise error("bad-image", "a gap cannot be filled if the program headers are loaded")
        for new in self.new_segments:
            higher = (each.type == elf.PT_LOAD and each.address > new.address for each in segments)
            segments.insert([*higher, True].index(True), new)
        rows = [[getattr(each, field) for field in layouts.segment_fields] for each in segments]
        return _append_table(data, [layouts.segment.pack(*row) for row in rows])


def _append_table(data: bytearray, rows: list[bytes]) -> tuple[int, int]:
    data += bytes(-len(data) % 8)
    offset = len(data)
    data += b"".join(rows)
    return offset, len(rows)


def _loaded_section(name: bytes, load_address: int, size: int) -> OutputSection:
    section = OutputSection(name, [])
    section.load_address, section.size = load_address, size
    return section


def _load_end(section: OutputSection) -> int:
    return section.load_address + section.size
