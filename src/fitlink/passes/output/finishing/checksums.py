"""Summing a range of the image, and storing the sum at a symbol.

Ranges are of load addresses. A sum leaves out its own bytes, so it may lie inside its range, and
it is computed after any other sum that it covers.
"""

from __future__ import annotations

import binascii
import hashlib
import zlib
from array import array
from graphlib import CycleError, TopologicalSorter
from itertools import combinations

from fitlink.diagnostics import LinkError, error, show
from fitlink.elf import constants as elf
from fitlink.model.handles import find_symbol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from fitlink.model.handles import SymbolHandle
    from fitlink.model.options.finishing import Checksum, Place
    from fitlink.passes.output.finishing.load_image import LoadImage

MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def _crc32_mpeg2(data: bytes) -> bytes:
    """zlib's polynomial with the bits taken from the top, and no inversion at the end."""
    mirrored = zlib.crc32(data.translate(MIRRORED)) ^ 0xFFFF_FFFF
    return mirrored.to_bytes(4, "big").translate(MIRRORED)


def _crc32_stm32(data: bytes) -> bytes:
    """The STM32's CRC unit is fed little-endian words, and takes each from the top."""
    words = array("I", data)
    words.byteswap()
    return _crc32_mpeg2(words.tobytes())


SUMS: dict[str, Callable[[bytes], bytes]] = {
    "crc16-ccitt": lambda data: binascii.crc_hqx(data, 0xFFFF).to_bytes(2, "little"),
    "crc16-xmodem": lambda data: binascii.crc_hqx(data, 0).to_bytes(2, "little"),
    "crc32": lambda data: zlib.crc32(data).to_bytes(4, "little"),
    "crc32-mpeg2": _crc32_mpeg2,
    "crc32-stm32": _crc32_stm32,
    "sha256": lambda data: hashlib.sha256(data).digest(),
}


class Located:
    """A checksum with its addresses. `parts` are its range without the sum's own bytes."""

    def __init__(self, image: LoadImage, checksum: Checksum) -> None:
        self.image, self.name = image, show(checksum.place.text)
        self.algorithm = checksum.algorithm
        address = self._load_address(checksum.place)
        self.slot = range(address, address + len(SUMS[self.algorithm](b"")))
        self._check_room(checksum.place)
        start = self._load_address(checksum.start) if checksum.start else image.start
        end = self._load_address(checksum.end) if checksum.end else image.end
        self.parts = [range(start, min(end, address)), range(max(start, self.slot.stop), end)]
        if not any(self.parts):
            raise self.error(f"covers nothing: its range is {start:#x} to {end:#x}")
        if self.algorithm == "crc32-stm32" and any(
            (part.stop - part.start) % 4 for part in self.parts if part
        ):
            raise self.error(f"covers {start:#x} to {end:#x}, which is not whole words")
        for low, high in image.fill_gaps(start, end):
            note = "give a range that lies in one memory, as in SYMBOL:ALGORITHM:START:END"
            raise self.error(f"covers {low:#x} to {high:#x}, which is not all memory", note)

    def error(self, problem: str, *notes: str) -> LinkError:
        return error("bad-image", f"the checksum at {self.name} {problem}", notes=list(notes))

    def covers(self, other: Located) -> bool:
        return any(_overlap(part, other.slot) for part in self.parts)

    def _symbol(self, place: Place) -> SymbolHandle:
        symbol = find_symbol(self.image.file.graph, place.symbol)
        if symbol is None or not symbol.defined:
            raise self.error(f"needs a global symbol {show(place.symbol)}, and there is none")
        return symbol

    def _load_address(self, place: Place) -> int:
        """A symbol in a section that is copied to RAM stands for the place of its first value."""
        if not place.symbol:
            return place.offset
        symbol, file = self._symbol(place), self.image.file
        address = symbol.address
        if symbol.type == elf.STT_FUNC:
            address &= ~file.target.cpu.code_bit
        if symbol.section.output:
            home = file.outputs[symbol.section.output - 1]
            if home.stored and 0 <= address - home.address <= home.size:
                address += home.load_address - home.address
        return address + place.offset

    def _check_room(self, place: Place) -> None:
        """The sum must replace bytes that were set aside for it, and nothing else."""
        symbol, slot = self._symbol(place), self.slot
        wanted = f"needs {len(slot)} bytes"
        if any(self.image.gaps(slot.start, slot.stop)) or any(
            _overlap(slot, range(fill.load_address, fill.load_address + fill.size))
            for fill in self.image.fills
        ):
            note = "make it const or give it a first value; in a script, follow it with LONG(0)"
            raise self.error(f"{wanted} in the image, which has none at {slot.start:#x}", note)
        if symbol.type == elf.STT_FUNC or symbol.section.flags & elf.SHF_MERGE:
            raise self.error("would overwrite code or a constant that is shared")
        if symbol.size:
            if place.offset + len(slot) > symbol.size:
                raise self.error(f"{wanted}, and {show(symbol.name)} has {symbol.size}")
            return
        for output in self.image.sections:
            for section in output.inputs():
                start = section.address - output.address + output.load_address
                taken = range(start, start + section.size)
                is_room = taken == slot or (section.id == symbol.section.id and slot[-1] in taken)
                if _overlap(taken, slot) and not is_room:
                    owner = f"{show(section.name)} of {section.file}"
                    raise self.error(f"{wanted}, and would overwrite {owner}")


def _overlap(one: range, other: range) -> bool:
    return max(one.start, other.start) < min(one.stop, other.stop)


def store_checksums(image: LoadImage, wanted: Sequence[Checksum]) -> None:
    sums = [Located(image, checksum) for checksum in wanted]
    for one, other in combinations(sums, 2):
        if _overlap(one.slot, other.slot):
            raise one.error(f"shares its bytes with the one at {other.name}")
    covered = {one: [other for other in sums if one.covers(other)] for one in sums}
    try:
        ordered = list(TopologicalSorter(covered).static_order())
    except CycleError as cycle:
        one, other = cycle.args[1][:2]
        raise one.error(f"and the one at {other.name} cover each other") from None
    for each in ordered:
        data = b"".join(image.read(part.start, part.stop) for part in each.parts)
        image.write(each.slot.start, SUMS[each.algorithm](data))
