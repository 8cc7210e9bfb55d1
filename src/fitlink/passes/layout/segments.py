"""Program headers: those of PHDRS, or else as few as the addresses allow (gABI, chapter 5)."""

from __future__ import annotations

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.model.statements import OutputSection, Script, Segment
from cython.cimports.fitlink.native.types import u32
from cython.cimports.fitlink.script.evaluator import Evaluator

from fitlink.diagnostics import Diagnostic, error
from fitlink.elf.known import PT_GNU_SFRAME
from fitlink.elf.layouts import Layouts, layouts_for
from fitlink.model.files import Library
from fitlink.model.handles import SectionHandle, find_symbol
from fitlink.script.evaluator import MASK, align_up

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.files import InputFile
    from fitlink.model.options import Options
    from fitlink.targets.base import Target

PT_OPENBSD_WXNEEDED = 0x65A3DBE7
MOST_SEGMENTS = 0xFFFE
WITH_SEGMENTS = {b".interp", b".dynamic", b".note.gnu.property", b".eh_frame_hdr", b".sframe"}


@cython.final
@cython.cclass
class Segments:
    graph: Graph
    script: Script
    target: Target
    options: Options
    state: Evaluator
    outputs: list[OutputSection]
    page: int
    permissions: u32  # The flags in which the sections of one segment must agree.
    header_reader: str
    layouts: Layouts
    executable_stack = cython.declare(bool, visibility="readonly")
    headers = cython.declare(OutputSection, visibility="readonly")
    planned = cython.declare(list[Segment], visibility="readonly")

    def __init__(self, state: Evaluator, target: Target, objects: list[InputFile]) -> None:
        graph, options = state.graph, state.options
        self.graph, self.script, self.options = graph, state.script, options
        self.target = target
        self.state, self.outputs = state, state.outputs
        asked = any([file.needs_executable_stack for file in objects])
        chosen = options.executable_stack
        self.executable_stack = asked if chosen is None else chosen
        self.page = options.max_page_size if options.paged else 1
        self.permissions = elf.SHF_WRITE | (elf.SHF_EXECINSTR if options.separate_code else 0)
        self.layouts = layouts_for(target.word_size)
        self.header_reader = _header_reader(graph, options, target.relocator.dynamic)
        self.planned = []
        # The file header and the program headers, standing in as a section where they are loaded.
        self.headers = OutputSection(b"the ELF headers", [])
        self.headers.size = self.layouts.header.size
        self.headers.flags, self.headers.type = elf.SHF_ALLOC, elf.SHT_PROGBITS

    def guess_header_size(self) -> None:
        """Before there are addresses. If the guess is right, one pass of the layout is enough."""
        options, loads = self.options, 1
        last: u32 = 0
        others: set[object] = set()  # Notes share a segment if they have one alignment.
        for section in self.outputs:
            if not section.present or not section.flags & elf.SHF_ALLOC:
                continue
            loads += section.flags & self.permissions != last
            last = section.flags & self.permissions
            if section.type == elf.SHT_NOTE:
                others.add(section.input_alignment)
            if section.flags & elf.SHF_TLS or section.name in WITH_SEGMENTS:
                others.add(b".tdata" if section.flags & elf.SHF_TLS else section.name)
        count = loads + len(others) + (b".interp" in others) + (not options.bare_metal)
        count += bool(options.relro and last)
        self.state.header_size = self.layouts.header.size + count * self.layouts.segment.size

    def plan(self, *, may_shrink: bool) -> None:
        """Group the sections, and size the headers tightly: objcopy miscounts a gap after them."""
        state = self.state
        loaded = [each for each in self.outputs if each.present and each.flags & elf.SHF_ALLOC]
        self.headers.present = False
        self.planned = self._chosen(loaded) if self.script.segments is None else self._scripted()
        if len(self.planned) > MOST_SEGMENTS:
            raise error("too-large", f"more than {MOST_SEGMENTS} segments")
        needed = self.layouts.header.size + len(self.planned) * self.layouts.segment.size
        state.header_size = needed if may_shrink else max(state.header_size, needed)
        self.headers.size = state.header_size
        SectionHandle(self.graph, kinds.FILE_HEADER).address = self.headers.address

    def check_headers(self) -> list[Diagnostic]:
        """Refuse a program that would crash for want of its own headers."""
        if self.headers.present or not self.header_reader:
            return []
        message = f"{self.header_reader} needs the ELF headers, but they are not loaded"
        notes = ["leave SIZEOF_HEADERS bytes before the first section; with PHDRS, add FILEHDR"]
        return [Diagnostic("script", message, notes=notes)]

    @cython.cfunc
    def _start_of_headers(self, first: OutputSection) -> int:
        return (first.address - self.state.header_size) // self.page * self.page

    @cython.cfunc
    def _put_headers_before(self, first: OutputSection) -> bool:
        start = self._start_of_headers(first)
        stored_at = first.load_address - (first.address - start)
        self.headers.present = min(start, stored_at) >= 0
        if self.headers.present:
            self.headers.address, self.headers.load_address = start, stored_at
        return self.headers.present

    @cython.cfunc
    def _wants_headers(self, first: OutputSection) -> bool:
        """Firmware gets none: in front of its first section there may be a bootloader."""
        options, dynamic = self.options, self.target.relocator.dynamic
        if options.bare_metal and not dynamic:
            return False
        if not options.paged:  # The default layout leaves room for them at the start of a page.
            is_aligned = not self._start_of_headers(first) % options.max_page_size
            return bool(self.header_reader) and is_aligned and not self.script.replaces_default
        if self.script.regions or self.script.memories:
            region, start = first.region, self._start_of_headers(first)
            is_inside = region is not None and start >= region.origin
            return bool(self.header_reader) and is_inside
        has_room = first.address % self.page >= self.state.header_size
        return self.state.uses_header_size or dynamic or has_room

    @cython.cfunc
    def _chosen(self, loaded: list[OutputSection]) -> list[Segment]:
        ascends = _ascends(loaded)
        ordered: list[OutputSection] = loaded if ascends else sorted(loaded, key=_load_order)
        if ordered and self._wants_headers(ordered[0]):
            self._put_headers_before(ordered[0])
        options, with_headers = self.options, self.headers.present
        named = {section.name: section for section in loaded if section.name in WITH_SEGMENTS}
        segments = []
        if b".interp" in named:
            segments += [Segment(elf.PT_PHDR)] if with_headers else []
            segments.append(Segment(elf.PT_INTERP, [named[b".interp"]]))
        segments += self._loads([self.headers, *ordered] if with_headers else ordered, ascends)
        dynamic = [section for section in loaded if section.type == elf.SHT_DYNAMIC]
        segments += [Segment(elf.PT_DYNAMIC, [each]) for each in dynamic]
        segments += _notes(ordered)
        if local := [section for section in loaded if section.flags & elf.SHF_TLS]:
            segments.append(Segment(elf.PT_TLS, local, elf.PF_R))
        notes = [each for each in loaded if each.type == elf.SHT_NOTE]
        segments += [Segment(elf.PT_GNU_PROPERTY, [each]) for each in filter(_properties_in, notes)]
        for kind, name in ((elf.PT_GNU_EH_FRAME, b".eh_frame_hdr"), (PT_GNU_SFRAME, b".sframe")):
            segments += [Segment(kind, [named[name]])] if name in named else []
        segments += self.target.extra_segments([each for each in self.outputs if each.present])
        if not options.bare_metal or options.executable_stack is not None or options.stack_size:
            flags = elf.PF_R | elf.PF_W | elf.PF_X * self.executable_stack
            segments.append(Segment(elf.PT_GNU_STACK, [], flags))
        if "wxneeded" in options.keywords:
            segments.append(Segment(PT_OPENBSD_WXNEEDED, [], elf.PF_X))
        if end := self.state.relro_end:
            start = self.state.relro_start or 0
            protected = [each for each in loaded if start <= each.address < end and each.extent]
            segments += [Segment(elf.PT_GNU_RELRO, protected, elf.PF_R)] if protected else []
        return segments

    @cython.cfunc
    def _loads(self, ordered: list[OutputSection], ascends: bool) -> list[Segment]:
        loads: list[Segment] = []
        segment: Segment | None = None
        last: OutputSection | None = None
        flags: u32 = 0
        # Segments may not overlap, so none spans a section that is stored elsewhere.
        by_address = [] if ascends else sorted(filter(_extent_of, ordered), key=_address_of)
        below = dict(zip(by_address[1:], by_address, strict=False))
        section: OutputSection
        for section in ordered:
            # Zeroed thread-local data takes no room, so it splits a segment only to be writable.
            is_tbss = section.flags & elf.SHF_TLS != 0 and bool(section.size) and not section.extent
            if segment and is_tbss and (flags & elf.SHF_WRITE or self.options.bare_metal):
                segment.sections.append(section)
                continue
            splits = not last or self._must_split(last, flags, section)
            if last and below and (lower := below.get(section)) and lower.address > last.address:
                splits = True
            if not section.size:  # It may lie in a segment, but neither starts nor extends one.
                if segment and not splits:
                    segment.sections.append(section)
                continue
            if not segment or splits:
                segment, flags = Segment(elf.PT_LOAD), 0
                loads.append(segment)
            segment.sections.append(section)
            last, flags = section, flags | section.flags
        return loads

    @cython.cfunc
    def _must_split(self, last: OutputSection, flags: u32, section: OutputSection) -> bool:
        """Whether a section needs a new segment, after one with `flags` that ends in `last`."""
        end = last.address + last.extent
        if (
            section.load_address - section.address != last.load_address - last.address
            or section.address < end
            or (section.region is not last.region and last is not self.headers)
        ):
            return True
        differs: cython.bint = (flags ^ section.flags) & self.permissions
        if section.type == last.type and not differs and section.address - end < self.page:
            return False
        page = self.options.max_page_size
        if section.stored and not last.stored and last.extent:
            # Zeros would be written out before it, and might push a boot header out of sight.
            is_mapped = self.options.paged and not self.options.bare_metal
            return not is_mapped or (end - 1) // page != section.address // page
        # A page has only one set of permissions.
        if self.options.paged and (end - 1) // page == section.address // page:
            return False
        if align_up(end, page) + page <= section.address:
            return True
        return bool(differs) and self.options.paged

    @cython.cfunc
    def _scripted(self) -> list[Segment]:
        """A section that names no segment is in those of the one before it."""
        state, segments = self.state, self.script.segments or []
        by_name = {segment.name: segment for segment in segments}
        for segment in segments:
            segment.sections = []
            if segment.flags_expression is not None:
                flags = state.address_of(segment.flags_expression, segment.place)
                segment.forced_flags = flags & 0xFFFF_FFFF
            if segment.load_start is not None:
                segment.forced_load_address = state.address_of(segment.load_start, segment.place)
        names = next(filter(None, [section.segment_names for section in self.outputs]), [])
        for section in self.outputs:
            names = section.segment_names or names
            is_placed = section.segment_names or (section.allocated and section.kind != "NOLOAD")
            if not (section.present and is_placed):
                continue
            for name in names:
                if name in by_name:
                    if _can_hold(by_name[name], section):
                        by_name[name].sections.append(section)
                elif name != b"NONE":
                    state.place = section.place
                    state.missing("segment", name, by_name)
        for segment in segments:
            if segment.type != elf.PT_LOAD:
                continue
            wants_headers = segment.has_file_header or segment.has_program_headers
            if wants_headers and not self.headers.present:
                state.place = segment.place
                if segment.sections and self._put_headers_before(segment.sections[0]):
                    segment.sections.insert(0, self.headers)
                else:
                    state.problem("there is no room for the ELF headers before the first section")
            if segment.sections:
                _store_as_segment_says(segment)
        # As in GNU ld, a script need not list the headers that the processor's ABI asks for.
        own = self.target.extra_segments([each for each in self.outputs if each.present])
        listed = {segment.type for segment in segments}
        return segments + [segment for segment in own if segment.type not in listed]

    def assign_offsets(self, start: int) -> int:
        """Give the loaded sections their places in the file, and return where those end."""
        end = start
        loads = [segment for segment in self.planned if segment.type == elf.PT_LOAD]
        leading = [segment for segment in loads if self.headers in segment.sections]
        for segment in dict.fromkeys(leading + loads):
            end = max(end, self._place_load(segment, end))
        return end

    @cython.cfunc
    def _place_load(self, segment: Segment, free: int) -> int:
        section: OutputSection
        segment.alignment = self.page
        for section in segment.sections:
            segment.alignment = max(segment.alignment, section.alignment)
        if not segment.sections:
            return free
        first: OutputSection = _first_stored(segment)
        segment.offset = free + (first.address - free) % segment.alignment
        if not self.target.loader_copies_zeros and not any(map(_has_bytes, segment.sections)):
            segment.offset %= segment.alignment  # A loader may still map it, so it is in the file.
        if first is self.headers:
            segment.offset = 0
            if first.address:
                segment.alignment = min(segment.alignment, first.address & -first.address)
        segment.address, segment.load_address = first.address, first.load_address
        # PHDRS may join bytes that run in different places. Such a segment is only a load image.
        with_bytes: list[OutputSection] = list(filter(_has_bytes, segment.sections))
        shifts = {each.load_address - each.address for each in with_bytes}
        for section in segment.sections:
            is_stored, extent = section.stored, section.extent
            # A flashing tool copies the segment to its load address, so that decides the offset.
            if is_stored or len(shifts) > 1:
                distance = section.load_address - first.load_address
            else:
                distance = section.address - first.address
            section.offset = segment.offset + max(distance, 0)
            section.in_segment = True
            if is_stored and section.size:
                segment.file_size = max(segment.file_size, distance + section.size)
            if extent:
                segment.size = max(segment.size, distance + extent)
        if self.target.loader_copies_zeros:
            segment.file_size = segment.size
        for section in segment.sections:
            if not section.size:
                section.offset = min(section.offset, segment.offset + segment.file_size)
                section.in_segment = bool(segment.file_size)
        relro_start, relro_end = self.state.relro_start or 0, self.state.relro_end or 0
        if segment.address + segment.size > relro_start and segment.address < relro_end:
            segment.size = max(segment.size, relro_end - segment.address)
        return segment.offset + segment.file_size

    def finish(self) -> None:
        """Fill in the segments that only describe parts of the others."""
        section: OutputSection
        for segment in self.planned:
            flags: u32 = 0
            for section in segment.sections:
                flags |= section.flags if section.extent else 0
            segment.flags = (
                elf.PF_R
                | elf.PF_W * bool(flags & elf.SHF_WRITE)
                | elf.PF_X * bool(flags & elf.SHF_EXECINSTR)
            )
            if self.options.execute_only and segment.flags == elf.PF_R | elf.PF_X:
                segment.flags = elf.PF_X
            if segment.forced_flags is not None:
                segment.flags = segment.forced_flags
            if segment.type != elf.PT_LOAD:
                self._describe(segment)
            if segment.forced_load_address is not None:
                segment.load_address = segment.forced_load_address

    @cython.cfunc
    def _describe(self, segment: Segment) -> None:
        if segment.sections:
            measure(segment)
        elif segment.type == elf.PT_PHDR:
            segment.offset = self.layouts.header.size
            segment.address = self.headers.address + segment.offset
            segment.load_address = self.headers.load_address + segment.offset
            segment.file_size = segment.size = len(self.planned) * self.layouts.segment.size
            segment.alignment = self.target.word_size
        if segment.type == elf.PT_GNU_STACK:
            segment.size, segment.alignment = self.options.stack_size, 16
        elif segment.type == elf.PT_GNU_RELRO and segment.sections and self.state.relro_end:
            segment.size, segment.alignment = self.state.relro_end - segment.address, 1
        elif segment.type == elf.PT_GNU_PROPERTY:
            for note in filter(None, map(_properties_in, segment.sections)):
                skipped = note.address - segment.address
                segment.offset += skipped
                segment.load_address += skipped
                segment.address, segment.alignment = note.address, note.alignment
                segment.size = segment.file_size = note.size


def _properties_in(section: OutputSection) -> SectionHandle | None:
    """A script may join the property note to others, and the loader must still find it."""
    if section.type == elf.SHT_NOTE:
        for note in section.inputs():
            if note.size and note.name == b".note.gnu.property":
                return note
    return None


@cython.cfunc
def _header_reader(graph: Graph, options: Options, dynamic: bool) -> str:
    """What reads the ELF headers in memory, if anything does."""
    has_interpreter = dynamic and not options.shared and not options.no_interpreter
    if has_interpreter and any([isinstance(each, Library) and each.needed for each in graph.files]):
        return "the dynamic linker"
    symbol = find_symbol(graph, b"__ehdr_start")
    is_required = symbol and symbol.flags & (kinds.REQUIRED | kinds.SCRIPTED) == kinds.REQUIRED
    return "__ehdr_start" if symbol and is_required and not symbol.file.number else ""


@cython.cfunc
def _can_hold(segment: Segment, section: OutputSection) -> bool:
    if segment.type == elf.PT_INTERP:  # It is never inherited.
        return bool(section.segment_names) and not section.orphan
    return section.allocated or segment.type != elf.PT_LOAD


@cython.cfunc
def _store_as_segment_says(segment: Segment) -> None:
    """AT in PHDRS overrides the sections' load addresses, for the checks and the formats too."""
    if segment.forced_load_address is not None:
        shift = segment.forced_load_address - _first_stored(segment).load_address
        for section in segment.sections:
            section.load_address = (section.load_address + shift) & MASK


@cython.cfunc
def _first_stored(segment: Segment) -> OutputSection:
    return min(list(filter(_extent_of, segment.sections)) or segment.sections, key=_load_address_of)


@cython.cfunc
def _ascends(sections: list[OutputSection]) -> bool:
    """Whether each section both runs and is stored at a higher address than the one before."""
    last: OutputSection | None = None
    for section in sections:
        if last and (section.address <= last.address or section.load_address <= last.load_address):
            return False
        last = section
    return True


def _has_bytes(section: OutputSection) -> bool:
    return section.stored and section.size > 0


def _address_of(section: OutputSection) -> int:
    return section.address


def _load_address_of(section: OutputSection) -> int:
    return section.load_address


def _extent_of(section: OutputSection) -> int:
    return section.extent


def _load_order(section: OutputSection) -> tuple[int, int, bool]:
    return section.load_address, section.address, section.extent > 0


def measure(segment: Segment) -> None:
    """Make a segment span its sections."""
    first: OutputSection = min(segment.sections, key=_address_of)
    segment.offset = first.offset
    segment.address, segment.load_address = first.address, first.load_address
    segment.file_size = segment.size = segment.alignment = 0
    section: OutputSection
    for section in segment.sections:
        start = section.address - first.address
        if section.stored:
            segment.file_size = max(segment.file_size, start + section.size)
        if section.allocated:
            segment.size = max(segment.size, start + section.size)
        segment.alignment = max(segment.alignment, section.alignment)


@cython.cfunc
def _notes(ordered: list[OutputSection]) -> list[Segment]:
    """A reader steps from note to note by the segment's alignment, so that may not vary in one."""
    segments: list[Segment] = []
    last: OutputSection | None = None
    for section in ordered:
        if section.type != elf.SHT_NOTE:
            last = None
            continue
        if (
            last is None
            or last.alignment != section.alignment
            or align_up(last.address + last.size, last.alignment) != section.address
        ):
            segments.append(Segment(elf.PT_NOTE))
        segments[-1].sections.append(section)
        last = section
    return segments
