"""Memory as objects. An address that is computed from an object's address stays in that object."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from fitlink.elf import constants as elf
from fitlink.stack.dataflow.lifetimes import Moment
from fitlink.stack.flow.overlap import BACKWARDS, UNLIMITED, Bytes
from fitlink.stack.frames.tables import LARGEST_BIAS
from fitlink.stack.program import (
    LOWEST_DISTINCT_ADDRESS,
    Executable,
    Extent,
    Extents,
    merged,
)

# Labels that the start-up code uses to fill memory, and that mark no list of objects.
NOT_A_LIST = re.compile(
    r"_*(\w+_)?[se]?i?(text|data|rodata|bss|r[ao]m|flash|heap|stack|noinit|end|global_pointer\$)"
    r"(_(region|load|source))?(_?(start|begin|end|top|limit|base))?_*",
    re.IGNORECASE,
)

Kind: TypeAlias = Literal[
    "image", "frame", "heap", "outside", "plain", "text", "saved", "escaped", "parsed", "any"
]


class Region(NamedTuple):
    """An object, a list of them, the bytes between two, a frame, or what one call allocates.

    The other kinds have no offsets: all that is outside the image, all the constants that hold no
    address, all the text that a library is lent, all the registers that exceptions have saved, all
    the objects that have escaped, and whatever a number that was read from text may point to.
    """

    start: int
    end: int
    kind: Kind = "image"
    owner: int = 0  # What tells one frame or allocation from another.
    moment: Moment = ()  # When a frame is seen through an address, if that is known.


class Place(NamedTuple):
    """`offset + stride * n` within a region. With no `span`, `n` is any whole number. With one, it
    is an index that counts from `offset`, and adds at most that, or goes down from there."""

    region: Region
    offset: int
    stride: int = 0
    may_be_end: bool = False  # It is a constant, and also just past the object before it.
    span: int = 0

    def touched(self, size: int, *, is_direct: bool = False) -> Bytes:
        offset, stride, span = self.offset, self.stride, self.span
        if span == BACKWARDS:
            return Bytes(offset, stride, size, (min(self.region.start, offset), offset + size))
        if 0 < span < UNLIMITED:
            return Bytes(offset, stride, size, (offset, offset + span + size))
        # A pointer to the start of an object may be the end of the one before, and come back.
        limits = (self.region.start, UNLIMITED) if self.region.kind == "image" else None
        return Bytes(
            offset % stride if stride else offset, stride, size, limits, is_direct=is_direct
        )


def timeless(place: Place) -> Place:
    return place._replace(region=place.region._replace(moment=()))


OUTSIDE, PLAIN = Region(0, 0, "outside"), Region(0, 0, "plain")
TEXT, SAVED_REGISTERS = Region(0, 0, "text"), Region(0, 0, "saved")
PARSED = Region(0, 0, "parsed")
ANY_OBJECT = Region(0, 0, "any")  # It is in no set, and stands for each object of the image.
NOWHERE, ESCAPED = Place(OUTSIDE, 0, 1), Place(Region(0, 0, "escaped"), 0, 1)


class Regions:
    def __init__(self, program: Executable) -> None:
        self.program = program
        lists = Extents(merged(self.lists()))
        # LLVM names the block that it gathers variables in, and each of them as well.
        objects = (one for one in program.objects.all if "_MergedGlobals" not in one.name)
        self.objects = Extents(merged([*lists.all, *objects, *self.untyped(), *program.code.all]))
        self.ends = [extent.end for extent in self.objects.all]
        self.found: dict[int, Region] = {}
        self.places: dict[tuple[int, int], Place] = {}
        self.words: dict[Region, list[tuple[int, int]]] = {}
        # Where the first values of variables are kept, to be copied by the start-up code.
        stored = (one for one in program.sections if one.type != elf.SHT_NOBITS)
        self.copies = Extents(
            [
                Extent(start, start + section.size, "")
                for section in stored
                if (start := program.image.load_address(section)) != section.address
            ]
        )

    def untyped(self) -> Iterator[Extent]:
        """gcc for Arm gives a static variable that starts as zero a size, and no type."""
        image = self.program.image
        zeroed = {n for n, one in enumerate(image.sections) if one.type == elf.SHT_NOBITS}
        for symbol in image.symbols:
            if symbol.type == elf.STT_NOTYPE and symbol.size and symbol.section in zeroed:
                yield Extent(symbol.address, symbol.address + symbol.size, "")

    def lists(self) -> Iterator[Extent]:
        """Objects that a script has put between labels, which code may walk as one array."""
        program = self.program
        yield from (one for one in program.linked_lists() if not NOT_A_LIST.fullmatch(one.name))
        places = sorted(program.labels.values())
        for name, start in program.labels.items():
            section, following = program.section_at(start), bisect_right(places, start)
            is_end = "end" in name or "stop" in name
            is_first = program.objects.at(start) and not is_end and not NOT_A_LIST.fullmatch(name)
            if section and is_first:
                end = min([section.address + section.size, *places[following : following + 1]])
                yield Extent(start, end, name)

    def at(self, address: int) -> Region:
        if address not in self.found:
            self.found[address] = self.find(address)
        return self.found[address]

    def find(self, address: int) -> Region:
        section = self.program.section_at(address)
        if section is None:
            return PLAIN if self.copies.at(address) else OUTSIDE
        if found := self.objects.at(address):
            return Region(found.start, found.end)
        index = bisect_right(self.ends, address)
        start = max([section.address, *self.ends[max(index - 1, 0) : index]])
        return Region(
            start, min([section.address + section.size, *self.objects.starts[index : index + 1]])
        )

    def ending_at(self, address: int) -> Region | None:
        """The object that an address is just past, since C lets a pointer come back from there."""
        index = bisect_left(self.ends, address)
        if self.ends[index : index + 1] != [address] or self.is_plain(self.at(address - 1)):
            return None
        region = self.at(address - 1)
        return region if region.end - region.start > self.program.word else None

    def last_before(self, address: int) -> list[Extent]:
        index = bisect_right(self.ends, address)
        return self.objects.all[max(index - 1, 0) : index]

    def is_constant(self, region: Region) -> bool:
        if region.kind != "image":
            return region.kind in ("plain", "text")
        return self.program.is_constant(region.start) and self.program.is_constant(region.end - 1)

    def is_plain(self, region: Region) -> bool:
        return self.is_constant(region) and not self.initial_words(region)

    def may_matter(self, number: int) -> bool:
        """Whether a small number, taken as an address, may lead to a function or to data."""
        function = self.program.code.at(number)
        if function is None or function.start not in self.program.sized:
            return True
        if self.program.function_at(number) is not None or self.program.mode_at(number) == b"d":
            return True
        return bool(self.program.objects.between(number, number + LARGEST_BIAS))

    def place(self, address: int, stride: int = 0) -> Place:
        if (address, stride) not in self.places:
            self.places[address, stride] = self.new_place(address, stride)
        return self.places[address, stride]

    def new_place(self, address: int, stride: int) -> Place:
        region = self.at(address)
        region = PLAIN if self.is_plain(region) else region
        if region.kind != "image" and (stride or not self.ending_at(address)):
            return Place(region, 0, 1)
        if stride:
            return Place(region, address % stride, stride)
        return Place(region, address, 0, self.ending_at(address) is not None)

    def within(self, address: int, base: int, stride: int) -> Place:
        """The places in step with `base`, in the region of another address."""
        place = self.place(address, stride)
        return place._replace(offset=base % place.stride)

    def spanned(self, base: int, stride: int, span: int) -> set[Place]:
        """Where an index with a limit leads."""
        starts = (one.start for one in self.objects.between(base, base + span + 1))
        return {self.within(address, base, stride) for address in (base, base + span, *starts)}

    def initial_words(self, region: Region) -> list[tuple[int, int]]:
        """The place and value of each word that may be an address when the program starts."""
        if region not in self.words:
            self.words[region] = list(self.scan(region))
        return self.words[region]

    def scan(self, region: Region) -> Iterator[tuple[int, int]]:
        program, word = self.program, self.program.word
        section = program.section_at(region.start)
        if region.kind != "image" or section is None or section.type == elf.SHT_NOBITS:
            return
        is_code = region.start in program.sized
        if is_code and not program.thumb_bit:
            return
        data = program.bytes_at(region.start, region.end - region.start)
        for position in range(len(data) - word + 1):
            at = region.start + position
            value = int.from_bytes(data[position : position + word], "little")
            if not value or (is_code and program.mode_at(at) != b"d"):
                continue
            is_distinct = value >= LOWEST_DISTINCT_ADDRESS
            if program.section_at(value) or program.section_at(value - 1):
                if not at % word or self.is_packed(at, value):
                    yield at, value
            elif is_distinct and not at % word and not self.is_constant(region):
                yield at, value

    def is_packed(self, at: int, value: int) -> bool:
        """Whether bytes that straddle two words are an address, and not halves of two others."""
        program = self.program
        if program.provenance and program.provenance.holds_address(at) is False:
            return False
        if program.function_at(value) is not None:
            return True
        first = at - at % program.word
        for place in (first, first + program.word):
            other = int.from_bytes(program.bytes_at(place, program.word), "little")
            if other >= LOWEST_DISTINCT_ADDRESS and self.starts_something(other):
                return False
        return value >= LOWEST_DISTINCT_ADDRESS or self.starts_something(value)

    def starts_something(self, address: int) -> bool:
        holder = self.program.objects.at(address)
        return holder.start == address if holder else self.program.function_at(address) is not None
