"""LLVM's offload binaries, which clang's new driver leaves in objects built with `-fgpu-rdc`.

Each holds one image and a table of strings about it. Offsets count from the binary's start.
"""

from struct import Struct

from fitlink.containers.entry import ContainerView, Entry, printable
from fitlink.containers.hip import LONGEST_ID, MOST_ENTRIES

MAGIC = b"\x10\xff\x10\xad"
VERSION = 1
HEADER = Struct("<4xIQQ8x")  # version, total size, offset of the entry
ENTRY = Struct("<8xQQQQ")  # offset and count of the strings, offset and size of the image
PAIR = Struct("<QQ")  # offsets of a key and its value


def read(view: ContainerView) -> tuple[list[Entry], int]:
    version, total, entry_at = view.unpack(HEADER, 0, "the offload binary's header")
    if version != VERSION:
        raise view.origin.damaged(f"offload binary version {version} is unknown")
    view = view.first(total, "the offload binary")
    pairs_at, count, image_at, size = view.unpack(ENTRY, entry_at, "its entry")
    if count > MOST_ENTRIES:
        raise view.origin.damaged(f"it claims {count} strings; the limit is {MOST_ENTRIES}")
    pairs = PAIR.iter_unpack(view.take(pairs_at, count * PAIR.size, "its table of strings"))
    strings = {text_at(view, key): value for key, value in pairs}
    triple, arch = (
        text_at(view, strings[key]) if key in strings else "" for key in ("triple", "arch")
    )
    image = view.take(image_at, size, "its image")
    target = f"{triple}--{arch}"
    return [
        Entry("llvm", target, arch or triple, size, size, None, view.origin, lambda: image)
    ], total


def text_at(view: ContainerView, offset: int) -> str:
    text, end, _ = bytes(view.data[offset : offset + LONGEST_ID]).partition(b"\0")
    if not end:
        raise view.origin.damaged(f"the string at byte {offset} has no end")
    return printable(text)
