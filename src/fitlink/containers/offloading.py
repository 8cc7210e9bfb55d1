"""LLVM's offload binaries, which clang's new driver leaves in objects built with `-fgpu-rdc`.

An entry is an image and a table of strings about it. Version 1 holds one entry. Version 2 counts
them, and gives each string's value a size. Offsets count from the binary's start.
"""

from struct import Struct

from fitlink.containers.entry import UNKNOWN, ContainerView, Entry, printable
from fitlink.containers.hip import LONGEST_ID, MOST_ENTRIES

MAGIC = b"\x10\xff\x10\xad"
HEADER = Struct("<4xIQQQ")  # version, total size, offset of the entries, and their size or count
ENTRY = Struct("<8xQQQQ")  # offset and count of the strings, offset and size of the image
# By version: the offsets of a key and of its value, and the value's size.
PAIRS = {1: Struct("<QQ"), 2: Struct("<QQQ")}


def read(view: ContainerView) -> tuple[list[Entry], int]:
    version, total, start, count = view.unpack(HEADER, 0, "the offload binary's header")
    if version not in PAIRS:
        raise view.origin.damaged(f"offload binary version {version} is unknown")
    view = view.first(total, "the offload binary")
    view.take(0, HEADER.size, "its header")
    table = view.take(start, ENTRY.size * (1 if version == 1 else count), "its table of entries")
    rows = list(ENTRY.iter_unpack(table))
    if (strings := sum(row[1] for row in rows)) > MOST_ENTRIES:
        raise view.origin.damaged(f"it claims {strings} strings; the limit is {MOST_ENTRIES}")
    return [read_entry(view, PAIRS[version], row) for row in rows], total


def read_entry(view: ContainerView, pair: Struct, row: tuple[int, ...]) -> Entry:
    pairs_at, count, image_at, size = row
    pairs = pair.iter_unpack(view.take(pairs_at, count * pair.size, "its table of strings"))
    strings = {text_at(view, key): value for key, *value in pairs}
    triple, arch = (
        text_at(view, *strings[key]) if key in strings else "" for key in ("triple", "arch")
    )
    image = view.take(image_at, size, "its image")
    architecture = arch or triple or UNKNOWN
    target = f"{triple}--{arch}"
    return Entry("llvm", target, architecture, size, size, None, view.origin, lambda: image)


def text_at(view: ContainerView, offset: int, size: int | None = None) -> str:
    if size is not None:
        return printable(view.take(offset, size, "a string")[:LONGEST_ID])
    text, end, _ = bytes(view.data[offset : offset + LONGEST_ID]).partition(b"\0")
    if not end:
        raise view.origin.damaged(f"the string at byte {offset} has no end")
    return printable(text)
