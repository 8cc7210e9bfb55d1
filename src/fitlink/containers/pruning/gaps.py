"""Taking the room that shrunken sections leave out of an ELF file.

No address outside those sections changes. In a linked file, the segment that holds a gap becomes
two, and all that follows moves down the file by whole pages. The longer table of segments has to
stay where it is, or `strip` could not rewrite the file. So the sections that are in its way, which
only the loader reads, move into a gap.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from fitlink.containers.entry import printable
from fitlink.containers.pruning.pieces import Edit, Piece, Zeros, length, overwrite, splice
from fitlink.containers.pruning.references import MACHINES, ROW_SIZE, SECTION_AT, VALUE_AT, WORD
from fitlink.containers.pruning.scanning import find_fields
from fitlink.containers.pruning.shrinking import LARGEST_ALIGNMENT, alignment_of
from fitlink.containers.pruning.tally import refusal
from fitlink.elf import constants as elf
from fitlink.elf.image import Image, ProgramHeader, SectionHeader

SEGMENTS_AT, SECTIONS_AT, SEGMENT_COUNT = 5, 6, 10  # Fields of the file header.
MOST_SEGMENTS = 0xFFFE
SMALLEST_STEP = 8
MOVED_ALIGNMENT = 64
SPARE_SEGMENTS = 3
TABLE_TAGS = (  # These lead the loader to tables that can move.
    *(elf.DT_HASH, elf.DT_GNU_HASH, elf.DT_SYMTAB, elf.DT_STRTAB),
    *(elf.DT_VERSYM, elf.DT_VERDEF, elf.DT_VERNEED, elf.DT_RELA, elf.DT_JMPREL, elf.DT_RELR),
)


class Shrunk(NamedTuple):
    """A section and its new contents."""

    section: SectionHeader
    pieces: list[Piece]


def has_bytes(section: SectionHeader) -> bool:
    return section.type not in (elf.SHT_NULL, elf.SHT_NOBITS) and section.size > 0


def overlaps(start: int, size: int, other: range) -> bool:
    return size > 0 and start < other.stop and other.start < start + size


class Gap:
    """A shrunken section's place in the file, up to whatever follows it in its segment."""

    def __init__(self, image: Image, shrunk: Shrunk) -> None:
        section = shrunk.section
        self.section, self.pieces, self.new_size = section, [*shrunk.pieces], length(shrunk.pieces)
        self.start, self.end = section.offset, section.offset + section.size
        self.removed = 0
        self.segment: ProgramHeader | None = None
        self.to_address = section.address - section.offset
        others = [each for each in image.sections if each is not section and has_bytes(each)]
        if any(overlaps(each.offset, each.size, range(self.start, self.end)) for each in others):
            raise image.damaged(f"{printable(section.name)} overlaps another section")
        for segment in image.segments:
            if not overlaps(segment.offset, segment.file_size, range(self.start, self.end)):
                continue
            stop = segment.offset + segment.file_size
            is_home = (
                segment.type == elf.PT_LOAD and segment.offset <= self.start < self.end <= stop
            )
            if self.segment or not is_home or segment.address - segment.offset != self.to_address:
                reason = f"{printable(section.name)} does not lie in just one loaded segment"
                raise refusal(image.name, reason)
            self.segment = segment
            self.end = min([stop, *(each.offset for each in others if each.offset >= self.end)])

    @property
    def used_end(self) -> int:
        return self.start + length(self.pieces)

    @property
    def room(self) -> int:
        return self.end - self.used_end


class GapCloser:
    def __init__(self, image: Image, shrunk: list[Shrunk], edits: list[Edit]) -> None:
        self.image, self.edits = image, edits
        self.header = list(image.layouts.header.unpack_from(image.data))
        self.gaps = sorted((Gap(image, each) for each in shrunk), key=lambda gap: gap.start)
        self.step = self.choose_step()
        self.moved = range(0)  # The file offsets of the sections that make way,
        self.moved_by = self.readdressed_by = 0  # and how far they go in the file and in memory.

    def choose_step(self) -> int:
        """What the bytes that are removed must be a multiple of."""
        image = self.image
        aligned = max(section.alignment for section in image.sections)
        loads = [segment.alignment for segment in image.segments if segment.type == elf.PT_LOAD]
        if not loads:
            return alignment_of(max(aligned, SMALLEST_STEP), LARGEST_ALIGNMENT)
        step = min(max(loads), max(aligned, MACHINES[image.machine].page_size))
        if step & step - 1 or step < LARGEST_ALIGNMENT:
            raise refusal(image.name, "its segments are not aligned to pages")
        return step

    def close(self) -> list[Piece]:
        image, layouts = self.image, self.image.layouts
        splits = [gap for gap in self.gaps if gap.segment and gap.room >= self.step]
        table_size = (len(image.segments) + len(splits)) * layouts.segment.size
        if splits and not self.make_way(table_size, max(splits, key=lambda gap: gap.room)):
            splits = []
        for gap in self.gaps:
            if gap in splits or not gap.segment:
                gap.removed = gap.room // self.step * self.step
        segments = self.new_segments()
        if len(segments) > MOST_SEGMENTS:
            raise refusal(image.name, "it has too many segments")
        if segments:
            rows = [[vars(each)[name] for name in layouts.segment_fields] for each in segments]
            table = b"".join(layouts.segment.pack(*row) for row in rows)
            self.edits.append(overwrite(self.header[SEGMENTS_AT], table))
        self.edits.append(overwrite(self.header[SECTIONS_AT], b"".join(self.new_sections())))
        for gap in self.gaps:
            pieces = [*gap.pieces, Zeros(gap.room - gap.removed)]
            self.edits.append(Edit(gap.start, gap.end - gap.start, pieces))
        self.header[SEGMENT_COUNT] = len(segments)
        for field in (SEGMENTS_AT, SECTIONS_AT):
            self.header[field] = self.closed(self.header[field])
        self.edits.append(overwrite(0, layouts.header.pack(*self.header)))
        return splice(range(len(image.data)), self.edits, image.name)

    def closed(self, offset: int) -> int:
        """Where a byte of the file is once the gaps are closed."""
        return offset - sum(
            min(gap.removed, max(0, offset - (gap.end - gap.removed))) for gap in self.gaps
        )

    def make_way(self, table_size: int, gap: Gap) -> bool:
        """Move what the longer table would cover. Return false if that would use up the gap."""
        image, start = self.image, self.header[SEGMENTS_AT]
        table = range(start, start + table_size)
        loads = [each for each in image.segments if each.type == elf.PT_LOAD]
        homes = [each for each in loads if overlaps(each.offset, each.file_size, table)]
        if any(
            not each.offset <= start < table.stop <= each.offset + each.file_size for each in homes
        ):
            raise refusal(image.name, "its table of segments has no room to grow")
        spans = [(each.offset, each.size) for each in image.sections if has_bytes(each)]
        spans += [
            (each.offset, each.file_size)
            for each in image.segments
            if each.type not in (elf.PT_LOAD, elf.PT_PHDR)
        ]
        block, stop = range(0), table.stop + self.spare_room()
        for offset, size in sorted(spans):
            if overlaps(offset, size, range(start, max(stop, block.stop))):
                block = range(block.start or offset, max(block.stop, offset + size))
        if not block:
            return True
        padding = (block.start - gap.used_end) % MOVED_ALIGNMENT
        if gap.room - padding - len(block) < self.step:
            return False
        if len(homes) != 1 or block.start < start:
            raise refusal(image.name, "its table of segments has no room to grow")
        self.moved, self.moved_by = block, gap.used_end + padding - block.start
        self.readdressed_by = self.moved_by + gap.to_address - (homes[0].address - homes[0].offset)
        for index, section in enumerate(image.sections):
            if self.moves(section):
                self.edits += self.redirect(index, section)
        inside = [edit for edit in self.edits if edit.offset in block]
        self.edits = [edit for edit in self.edits if edit.offset not in block]
        gap.pieces += [Zeros(padding), *splice(block, inside, image.name)]
        return True

    def spare_room(self) -> int:
        """patchelf adds a segment, and one for each note. It looks for what they would overwrite
        only among the first section headers, and ours may be those of sections that have moved.
        """
        image = self.image
        is_dynamic = any(segment.type == elf.PT_DYNAMIC for segment in image.segments)
        if not is_dynamic or self.header[SEGMENTS_AT] != image.layouts.header.size:
            return 0
        notes = sum(section.type == elf.SHT_NOTE for section in image.sections)
        return (notes + SPARE_SEGMENTS) * image.layouts.segment.size

    def moves(self, section: SectionHeader) -> bool:
        return has_bytes(section) and section.offset in self.moved

    def redirect(self, index: int, section: SectionHeader) -> Iterator[Edit]:
        """Change the symbols and the dynamic tag that lead to a section that moves."""
        image = self.image
        is_found = section.type == elf.SHT_NOTE or section.name == b".interp"
        for table in image.sections:
            places, rows = [], image.contents(table)
            if table.type in (elf.SHT_SYMTAB, elf.SHT_DYNSYM):
                places = find_fields(rows, ROW_SIZE, SECTION_AT, 2, index, 1)
            elif table.type == elf.SHT_DYNAMIC:
                size = image.layouts.dynamic.size
                places = find_fields(rows, size, VALUE_AT, WORD.size, section.address, 1)
                places = [row for row in places if WORD.unpack_from(rows, row)[0] in TABLE_TAGS]
                is_found |= bool(places)
            for row in places:
                at = table.offset + row + VALUE_AT
                [value] = WORD.unpack(image.read(at, WORD.size, "a table"))
                if 0 <= value - section.address <= section.size:
                    yield overwrite(at, WORD.pack(value + self.readdressed_by))
        if not is_found:
            reason = f"{printable(section.name)} is where its table of segments has to grow"
            raise refusal(image.name, reason)

    def new_segments(self) -> list[ProgramHeader]:
        segments = [part for segment in self.image.segments for part in self.split(segment)]
        is_split = any(gap.removed for gap in self.gaps)
        for segment in segments:
            if segment.type == elf.PT_PHDR:
                segment.size = segment.file_size = len(segments) * self.image.layouts.segment.size
            elif segment.type == elf.PT_LOAD:
                segment.alignment = (
                    min(segment.alignment, self.step) if is_split else segment.alignment
                )
            elif segment.offset in self.moved:
                segment.offset += self.moved_by
                segment.address += self.readdressed_by
                segment.load_address += self.readdressed_by
            segment.offset = self.closed(segment.offset)
        return segments

    def split(self, segment: ProgramHeader) -> Iterator[ProgramHeader]:
        rest = ProgramHeader(**vars(segment))
        for gap in self.gaps:
            if gap.segment is segment and gap.removed:
                size = gap.used_end - rest.offset
                yield ProgramHeader(**vars(rest) | {"size": size, "file_size": size})
                skipped = gap.end - rest.offset
                rest.offset += skipped
                rest.address += skipped
                rest.load_address += skipped
                rest.size -= skipped
                rest.file_size -= skipped
        if rest.size or rest == segment:
            yield rest

    def new_sections(self) -> Iterator[bytes]:
        layout = self.image.layouts.section
        sizes = {id(gap.section): gap.new_size for gap in self.gaps}
        for index, section in enumerate(self.image.sections):
            at = self.header[SECTIONS_AT] + index * layout.size
            name, kind, flags, address, offset, size, *rest = layout.unpack_from(
                self.image.data, at
            )
            if self.moves(section):
                address, offset = address + self.readdressed_by, offset + self.moved_by
            size = sizes.get(id(section), size)
            yield layout.pack(name, kind, flags, address, self.closed(offset), size, *rest)
