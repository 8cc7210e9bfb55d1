"""Finds GPU code in a host's ordinary data, where nothing marks it.

cuFFT keeps all its fatbins in `.data`, and `fitlink pack` and TVM put code in `.rodata`. A magic
alone proves nothing, since a compiler holds each as a constant. So a candidate counts only if its
headers all parse, and the search goes on from its end.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from fitlink.containers import cuda, device_code, hip, offloading
from fitlink.containers.entry import ContainerView, Entry, Origin
from fitlink.containers.magics import Magics
from fitlink.diagnostics import LinkError
from fitlink.elf.image import Image

PTX_HEADER = re.compile(rb"\.version \d+\.\d+\s+\.target sm_(\d+[af]?)")
PTX_TEXT = re.compile(rb"[\t\n\r -~]*")
PTX_DEFINITION = re.compile(rb"\.(entry|func)\b")


def read_elf(view: ContainerView) -> tuple[list[Entry], int]:
    image = Image(view.data, str(view.origin))
    if not image.sections or not device_code.format_of(image):
        raise view.origin.damaged("it is an ELF file, but not GPU code with a section table")
    size = device_code.length_of(image)
    return [device_code.entry_for(image, view.data[:size], view.origin)], size


def read_ptx(view: ContainerView) -> tuple[list[Entry], int]:
    """From its `.version` to the last brace of the text. A bare header is a compiler's template."""
    header, text = PTX_HEADER.match(view.data), PTX_TEXT.match(view.data)
    if not header or not text:
        return [], 0
    code = view.data[: text[0].rfind(b"}") + 1]
    name, size = f"compute_{header[1].decode()}", len(code)
    entry = Entry("cuda", name, name, size, size, None, view.origin, lambda: code)
    return [entry] if PTX_DEFINITION.search(code) else [], text.end()


Reader = Callable[[ContainerView], tuple[list[Entry], int]]

# By its first four bytes: a pattern that a container's start matches, and its reader.
STARTS: dict[bytes, tuple[bytes, Reader]] = {
    cuda.MAGIC: (re.escape(cuda.MAGIC) + rb"\x01\0\x10\0", cuda.read),
    hip.MAGIC[:4]: (hip.MAGIC, hip.read_plain),
    hip.COMPRESSED_MAGIC: (hip.COMPRESSED_MAGIC + rb"[\1-\3]\0[\0\1]\0", hip.read_compressed),
    offloading.MAGIC: (offloading.MAGIC, offloading.read),
    b"\x7fELF": (rb"(?s)\x7fELF[\x01\x02]\x01\x01.{11}[\xbe\xe0]\0", read_elf),
    b".ver": (PTX_HEADER.pattern, read_ptx),
}
MAGICS = Magics(list(STARTS))


def search(data: memoryview, origin: Origin) -> Iterator[Entry]:
    offset = 0
    while (offset := MAGICS.find(data, offset)) >= 0:
        entries, size = _read_candidate(
            ContainerView(data[offset:], origin._replace(offset=offset))
        )
        yield from entries
        offset += size or 1


def _read_candidate(view: ContainerView) -> tuple[list[Entry], int]:
    start = STARTS.get(bytes(view.data[:4]))
    try:
        return start[1](view) if start and re.match(start[0], view.data) else ([], 0)
    except LinkError:
        return [], 0
