"""How much of each memory is used, line by line: sections, load images and the gaps between.

A region is used from its origin to the end of its last section, as GNU ld counts it. `flash` and
`ram` need no regions, so that any linked file has them.
"""

from __future__ import annotations

from fitlink.diagnostics import show
from fitlink.elf import constants as elf

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

DEVICE_TOTALS, HOST_TOTALS = ("flash", "ram"), ("file", "memory")
FAR = 1 << 20  # With no regions to go by, a gap of this size lies between two memories.
NEAR = 64  # A gap that is smaller is always padding.
UNWIND_TABLE = 0x7000_0001  # The section type that Arm and x86-64 give to theirs.
TABLE_PREFIXES = (
    *(b".ARM.exidx", b".dynamic", b".dynstr", b".dynsym", b".eh_frame", b".gnu.hash"),
    *(b".gnu.version", b".got", b".hash", b".igot", b".interp", b".iplt", b".note.", b".plt"),
    *(b".rel.", b".rela.", b".relr."),
)


class ReportRegion:
    def __init__(self, name: str, origin: int, length: int, attributes: str) -> None:
        self.name = name
        self.origin = origin
        self.length = length
        self.end = origin + length
        self.attributes = attributes


class Section:
    """An output section. Its regions are the script's, if they are known."""

    region: ReportRegion | None = None
    load_region: ReportRegion | None = None

    def __init__(
        self, name: bytes, kind: int, flags: int, address: int, load: int, size: int, alignment: int
    ) -> None:
        self.name = show(name)
        self.number = 0  # Its position in the report.
        self.type = kind
        self.flags = flags
        self.address = address
        self.load_address = load
        self.size = size
        self.alignment = alignment
        self.allocated = bool(flags & elf.SHF_ALLOC)
        self.stored = kind != elf.SHT_NOBITS
        self.copied = self.stored and load != address
        self.is_table = kind == UNWIND_TABLE or name.startswith(TABLE_PREFIXES)
        # Zeroed thread-local data exists only in each thread's copy.
        self.extent = size if self.allocated and (self.stored or not flags & elf.SHF_TLS) else 0


class MemoryLine:
    """A "section", a "load image", "padding", or the "overlap" of overlays, which is negative."""

    def __init__(self, kind: str, address: int, size: int, section: Section | None = None) -> None:
        self.kind = kind
        self.address = address
        self.size = size
        self.section = section

    @property
    def name(self) -> str:
        if not self.section:
            return f"({self.kind})"
        return self.section.name + " (load image)" * (self.kind == "load image")


class MemoryUsage:
    """A region of the script, or `flash` or `ram`, which have no length."""

    def __init__(
        self, name: str, lines: list[MemoryLine], region: ReportRegion | None = None
    ) -> None:
        self.name = name
        self.lines = lines
        self.region = region
        self.length = region.length if region else None
        self.used = sum(line.size for line in lines)

    @property
    def sections(self) -> list[Section]:
        return list(dict.fromkeys(line.section for line in self.lines if line.section))


def find_regions(sections: list[Section], regions: list[ReportRegion]) -> None:
    """Go by addresses. What follows on from the end of a region is part of its overflow.

    Regions may overlap, as when one spans several banks. A section that fits then stays in the
    region of the one that it follows, or else goes in the smallest that holds all of it.
    """
    loaded = [section for section in sections if section.extent]
    lines = [*map(_running, loaded), *(_stored(each) for each in loaded if each.copied)]
    by_size = sorted(regions, key=lambda region: region.length)
    last, reach = None, 0
    for line in sorted(lines, key=lambda line: line.address):
        spill = last if is_alignment(reach, line) else None
        around = [each for each in by_size if each.origin <= line.address < each.end]
        holding = [each for each in around if line.address + line.size <= each.end]
        if holding:
            last = spill if spill in holding else holding[0]
        else:
            last = max(around, key=lambda region: region.end, default=spill)
        reach = max(reach, line.address + line.size)
        setattr(line.section, "region" if line.kind == "section" else "load_region", last)


def region_memories(sections: list[Section], regions: list[ReportRegion]) -> list[MemoryUsage]:
    if not regions:
        return []
    inside: dict[ReportRegion | None, list[MemoryLine]] = {
        region: [] for region in [*regions, None]
    }
    for section in sections:
        if section.extent:
            inside[section.region].append(_running(section))
            if section.copied:
                inside[section.load_region].append(_stored(section))
    memories = [
        MemoryUsage(region.name, _with_gaps(inside[region], lambda *_: True, region.origin), region)
        for region in regions
    ]
    if inside[None]:
        memories.append(MemoryUsage("(no region)", _with_gaps(inside[None], is_alignment)))
    return memories


def flash_of(sections: list[Section], regions: list[ReportRegion]) -> MemoryUsage:
    """What is stored, with the gaps inside each run of addresses: they are programmed too."""

    def is_one_run(start: int, line: MemoryLine) -> bool:
        if not regions:
            return line.address - start < FAR
        for region in sorted(regions, key=lambda region: region.origin):
            if region.origin - NEAR < start < region.end:
                start = region.end
        return line.address - start < NEAR

    stored = [_stored(section) for section in sections if section.extent and section.stored]
    return MemoryUsage("flash", _with_gaps(stored, is_one_run))


def ram_of(sections: list[Section], flash: MemoryUsage) -> MemoryUsage:
    """What is writable or is copied to where it runs, with the gaps that alignment makes."""
    loaded = [section for section in sections if section.extent]
    zeroed = [each for each in loaded if not each.stored]
    in_rom = _read_only_memory(flash, zeroed or [each for each in sections if each.name == ".bss"])
    writable = {
        each
        for each in loaded
        if each.copied
        or (each.flags & elf.SHF_WRITE and each not in in_rom and _can_write(each.region))
    }
    # Start-up files often reserve the heap and the stack without marking them writable.
    pages = {each.address // FAR + side for each in writable for side in (-1, 0, 1)}
    writable |= {
        each for each in zeroed if each.address // FAR in pages and _can_write(each.region)
    }
    lines = [_running(each) for each in loaded if each in writable]
    return MemoryUsage("ram", _with_gaps(lines, is_alignment))


def memory_of(sections: list[Section]) -> MemoryUsage:
    """Every section that is loaded, with no gaps."""
    loaded = [each for each in sections if each.allocated and each.size]
    lines = [MemoryLine("section", each.address, each.size, each) for each in loaded]
    return MemoryUsage("memory", lines)


def _can_write(region: ReportRegion | None) -> bool:
    accepted = region.attributes.partition("!")[0] if region else ""
    return "w" in accepted or not {"r", "x"} & set(accepted)


def _read_only_memory(flash: MemoryUsage, zeroed: list[Section]) -> set[Section | None]:
    """Sections such as .init_array are marked writable even where they stay in flash.

    A run is taken for flash if something is copied out of it, or if it holds code and all the
    zeroed data lie far from it.
    """
    runs: list[list[MemoryLine]] = []
    end = None
    for line in flash.lines:
        if line.address != end and line.size > 0:
            runs.append([])
        runs[-1].append(line)
        end = line.address + line.size
    found: set[Section | None] = set()
    for run in runs:
        low, high = run[0].address - FAR, run[-1].address + run[-1].size + FAR
        has_code = any(line.section and line.section.flags & elf.SHF_EXECINSTR for line in run)
        apart = zeroed and not any(low < each.address < high for each in zeroed)
        if (has_code and apart) or any(line.kind == "load image" for line in run):
            found.update(line.section for line in run)
    return found


def _running(section: Section) -> MemoryLine:
    return MemoryLine("section", section.address, section.extent, section)


def _stored(section: Section) -> MemoryLine:
    kind = "load image" if section.copied else "section"
    return MemoryLine(kind, section.load_address, section.extent, section)


def is_alignment(start: int, line: MemoryLine) -> bool:
    return line.address - start < max(NEAR, line.section.alignment if line.section else 0)


def _with_gaps(
    lines: list[MemoryLine],
    is_padding: Callable[[int, MemoryLine], bool],
    origin: int | None = None,
) -> list[MemoryLine]:
    """Sort lines, and add those that make them add up to the addresses that they take."""
    complete = []
    reach = origin
    for line in sorted(lines, key=lambda line: (line.address, -line.size)):
        if reach is not None and line.address > reach and is_padding(reach, line):
            complete.append(MemoryLine("padding", reach, line.address - reach))
        end = line.address + line.size
        if complete and reach is not None and line.address < reach:
            shared = min(end, reach)
            complete += [line, MemoryLine("overlap", shared, line.address - shared)]
        else:
            complete.append(line)
        reach = max(end, reach or 0)
    return complete
