"""Initial data as --shrink packs it, and an image as it is once that has been unpacked.

The data is taken as 32-bit words, since most of what packs well is zeros and tables of pointers. A
header of four bytes says: write this many words, each the word this far back plus this number, and
then copy this many words that follow. A header of zeros ends the stream.

The first count is even and the distance at least two, so that Thumb code can take words in pairs.
"""

from __future__ import annotations

from array import array

from fitlink.elf import constants as elf
from fitlink.elf.image import Image

PACKED, DESTINATION = b"__shrink_packed_data", b"__shrink_data"
MOST = 0xFF  # Of each field.
MASK = 0xFFFF_FFFF
NEAR = 4  # How far back a word is sought that is not equal, but a little less.
PAIR = 2


def pack(data: bytes) -> bytes:
    words, stream = array("I", data), array("I")
    stream.append(0)
    header, position = 0, 0
    latest: dict[bytes, int] = {}  # Where each pair of words last began.
    while position < len(words):
        earlier = latest.get(data[4 * position : 4 * position + 8])
        distances = [*range(PAIR, NEAR + 1), *([] if earlier is None else [position - earlier])]
        farthest = min(position, MOST)
        runs = (_run(words, position, back) for back in distances if PAIR <= back <= farthest)
        count, distance, addend = max(runs, default=(0, 0, 0))
        if count:
            header = len(stream)
            stream.append(count | distance << 8 | addend << 16)
        else:
            if stream[header] >> 24 == MOST:
                header = len(stream)
                stream.append(0)
            stream[header] += 1 << 24
            stream.append(words[position])
            count = 1
        latest.update((data[4 * at : 4 * at + 8], at) for at in range(position, position + count))
        position += count
    return stream.tobytes() + bytes(4)


def _run(words: array[int], start: int, distance: int) -> tuple[int, int, int]:
    addend = words[start] - words[start - distance] & MASK
    end, limit = start, min(len(words), start + MOST) if addend <= MOST else start
    while end < limit and words[end] == words[end - distance] + addend & MASK:
        end += 1
    return (end - start) // PAIR * PAIR, distance, addend


def unpack(packed: bytes, size: int) -> bytes | None:
    """None if the stream does not give exactly `size` bytes."""
    words, at = array("I"), 0
    while len(header := packed[at : at + 4]) == 4 and any(header) and 4 * len(words) <= size:
        count, distance, addend, literals = header
        following = packed[at + 4 : at + 4 + 4 * literals]
        if (count and not 0 < distance <= len(words)) or len(following) < 4 * literals:
            return None
        for _ in range(count):
            words.append(words[-distance] + addend & MASK)
        words.frombytes(following)
        at += 4 + len(following)
    return words.tobytes() if 4 * len(words) == size else None


def with_data_unpacked(image: Image) -> Image:
    """An analysis needs the first values of variables, which the packed section no longer has."""
    if PACKED not in bytes(image.data):
        return image
    symbols = {each.name: each for each in image.symbols if each.name in (PACKED, DESTINATION)}
    if PACKED not in symbols:
        return image
    home = image.section_at(symbols[PACKED].address)
    section = image.section_at(symbols[DESTINATION].address) if DESTINATION in symbols else None
    if section and section.type != elf.SHT_NOBITS:
        return image
    data = None
    if home and section:
        data = unpack(
            bytes(image.contents(home)[symbols[PACKED].address - home.address :]), section.size
        )
    if section is None or data is None:
        raise image.damaged("its packed data cannot be unpacked")
    from copy import copy  # Few images are packed, and the stack's check asks of each.

    view, stored = copy(image), copy(section)
    stored.type, stored.offset = elf.SHT_PROGBITS, len(image.data)
    view.data = memoryview(bytes(image.data) + data)
    view.replace_sections([stored if each is section else each for each in image.sections])
    return view
