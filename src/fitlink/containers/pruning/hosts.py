"""Planning the pruned form of one file: an ELF file, an archive or a bare container."""

from __future__ import annotations

import re
import struct
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from itertools import accumulate

from fitlink.containers import hip
from fitlink.containers.entry import Origin, printable
from fitlink.containers.pruning.gaps import GapCloser, Shrunk
from fitlink.containers.pruning.pieces import (
    Edit,
    Piece,
    length,
    overwrite,
    release,
    shifted,
    splice,
)
from fitlink.containers.pruning.references import CONTAINER_SECTIONS, MACHINES, References
from fitlink.containers.pruning.sections import PrunedSection
from fitlink.containers.pruning.shrinking import LARGEST_ALIGNMENT, SHRINKERS
from fitlink.containers.pruning.tally import Tally, refusal
from fitlink.containers.reading import starts_with
from fitlink.elf import archive
from fitlink.elf import constants as elf
from fitlink.elf.image import Image
from fitlink.elf.layouts import MAGIC as ELF_MAGIC

MAGICS = (ELF_MAGIC, archive.MAGIC, archive.THIN_MAGIC, *SHRINKERS)
UNLINKED_SECTIONS = (hip.MAGIC, b".llvm.offloading")
BSD_INDEX = re.compile(rb"(#1/.{57})?__\.SYMDEF", re.DOTALL)
MEMBER_SIZE = slice(48, 58)  # In an archive member's header.


def plan_file(data: memoryview, name: str, tally: Tally) -> list[Piece] | None:
    """Return the pieces of the pruned file, or None if it stays as it is."""
    if starts_with(data, archive.MAGIC, archive.THIN_MAGIC):
        return plan_archive(archive.Archive(data, name), tally)
    if starts_with(data, ELF_MAGIC):
        return plan_elf(data, name, tally)
    section = PrunedSection(data, Origin(name), LARGEST_ALIGNMENT, tally)
    return section.close_up() if section.changed else None


def plan_elf(data: memoryview, name: str, tally: Tally) -> list[Piece] | None:
    image = Image(data, name)
    if not image.sections:
        tally.warn("not-pruned", "left whole, since it has no section table", name)
    if any(section.name.startswith(UNLINKED_SECTIONS) for section in image.sections):
        tally.warn("not-pruned", "its code from clang's -fgpu-rdc is left whole", name)
    shrunk: list[Shrunk] = []
    edits: list[Edit] = []
    try:
        for index, header in enumerate(image.sections):
            if header.name in CONTAINER_SECTIONS:
                section, references = prune_section(image, index, tally)
                if references:
                    pieces = section.close_up(pinned_offsets(section, references, tally))
                    shrunk.append(Shrunk(header, shifted(pieces, header.offset)))
                    edits += follow(section, references)
        return GapCloser(image, shrunk, edits).close() if shrunk else None
    except struct.error:
        raise image.damaged("an address or a size is out of range") from None


def prune_section(
    image: Image, index: int, tally: Tally
) -> tuple[PrunedSection, References | None]:
    """The references are looked for only once a container has something to lose."""

    @cache
    def references() -> References:
        check_host(image)
        return References(image, index)

    def reason_to_keep(start: int, size: int) -> str | None:
        return references().reason_to_keep(start, size)

    header = image.sections[index]
    origin = Origin(image.name, printable(header.name))
    data, alignment = image.contents(header), header.alignment or 1
    section = PrunedSection(data, origin, alignment, tally, reason_to_keep)
    return section, references() if section.changed else None


def check_host(image: Image) -> None:
    kinds = (elf.ET_REL, elf.ET_EXEC, elf.ET_DYN)
    if image.machine not in MACHINES or image.word_size != 8 or image.type not in kinds:
        raise refusal(image.name, "not an object, program or library for x86-64 or AArch64")


def pinned_offsets(section: PrunedSection, references: References, tally: Tally) -> set[int]:
    """A container of a linked file moves only if it is known how the program finds it."""
    if not references.is_linked:
        return set()
    pinned = set(section.starts) - references.reached
    pinned |= {each.offset for each in map(section.container_at, references.guessed) if each}
    for offset, address in references.fixed.items():
        if container := section.container_at(offset):
            section.follow(offset, f"the instruction at {address:#x}")  # Only to have it checked.
            pinned.add(container.offset)
    pinned.discard(section.starts[0])
    if pinned:
        message = (
            f"{len(pinned)} of the section's containers must keep their addresses, since not all"
            " that refers to them is known; the room before this last one stays in the file"
        )
        tally.warn("container-pinned", message, section.origin._replace(offset=max(pinned)))
    return pinned


def follow(section: PrunedSection, references: References) -> Iterator[Edit]:
    for user, at, target, base, layout in references.fields.values():
        change = section.follow(target, user) - target
        if base is not None:
            change -= section.follow(base, user) - base
        if change:
            yield overwrite(at, layout.pack(references.read(layout, at)[0] + change))


def plan_archive(library: archive.Archive, tally: Tally) -> list[Piece] | None:
    if library.thin:
        tally.warn("not-pruned", "a thin archive holds no code; prune its members", library.name)
        return None
    edits, headers, savings = [], [], []
    for member in library.members():
        data = library.contents(member)
        name = f"{library.name}({printable(member.name)})"
        pieces = plan_elf(data, name, tally) if starts_with(data, ELF_MAGIC) else None
        release(data, member.size)
        if starts_with(data, *SHRINKERS):
            tally.warn("not-pruned", "left whole, since it is not an object", name)
        if pieces:
            saved = member.size - length(pieces)  # It is even, so the padding stays right.
            field = library.data[member.header :][MEMBER_SIZE]
            size = b"%-*d" % (len(field), int(bytes(field)) - saved)
            edits.append(overwrite(member.header + MEMBER_SIZE.start, size))
            edits.append(Edit(member.offset, member.size, shifted(pieces, member.offset)))
            headers.append(member.header)
            savings.append(saved)
    if not edits:
        return None
    edits += new_index(library, headers, [0, *accumulate(savings)])
    return splice(range(len(library.data)), edits, library.name)


def new_index(library: archive.Archive, headers: list[int], saved: list[int]) -> list[Edit]:
    """`saved[n]` is how much the first n members that shrank have lost."""
    if BSD_INDEX.match(library.data, len(archive.MAGIC)):
        raise refusal(library.name, "its index is in BSD's format")
    if library.index is None:
        return []
    table = library.contents(library.index)
    width = archive.INDEX_WORD_SIZES[library.index.name]
    count = int.from_bytes(table[:width])
    if width * (count + 1) > len(table):
        raise library.damaged("the index is cut short")
    layout = struct.Struct(f">{count}{'I' if width == 4 else 'Q'}")
    positions = layout.unpack_from(table, width)
    moved = {old: old - saved[bisect_left(headers, old)] for old in set(positions)}
    if min(moved.values(), default=0) < 0:
        raise library.damaged("the index points into a member")
    return [overwrite(library.index.offset + width, layout.pack(*map(moved.get, positions)))]
