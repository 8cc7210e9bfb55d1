"""Gathers the kernels of every entry that holds machine code."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Iterator

from fitlink.containers import device_code
from fitlink.containers.background import read_ahead
from fitlink.containers.entry import Entry
from fitlink.containers.kernels import cubin
from fitlink.containers.kernels.kernel import Kernels
from fitlink.containers.reading import READERS, starts_with, walk
from fitlink.elf.image import Image
from fitlink.elf.layouts import MAGIC as ELF_MAGIC


def read_kernels(entries: Iterable[Entry]) -> Kernels:
    kernels = Kernels([], Counter())
    nested: list[Entry] = []
    for entry, data in read_ahead(deque(_with_code(entries))):
        code = memoryview(data)
        if entry.format == "llvm" and starts_with(code, *READERS):
            nested += (each for each in walk(code, entry.origin) if each.format != "llvm")
        else:
            _add(kernels, entry, code)
    for entry, data in read_ahead(deque(_with_code(nested))):
        _add(kernels, entry, memoryview(data))
    return kernels


def _with_code(entries: Iterable[Entry]) -> Iterator[Entry]:
    """PTX and LTO IR are only counted, so they are not decompressed."""
    for entry in entries:
        is_source = entry.format == "cuda" and not entry.architecture.startswith("sm_")
        if entry.architecture != "host" and entry.size:
            yield entry._replace(read=bytes, compression=None) if is_source else entry


def _add(kernels: Kernels, entry: Entry, code: memoryview) -> None:
    place = f"{entry.origin} ({entry.architecture})"
    image = Image(code, place) if starts_with(code, ELF_MAGIC) else None
    vendor = device_code.format_of(image) if image else None
    if image and image.sections and vendor == "cuda":
        kernels.found.extend(cubin.read(image, entry))
        return
    if image and image.sections and vendor == "hip":
        from fitlink.containers.kernels import code_object  # Its decoder is slow to import.

        if code_object.has_metadata(image):
            kernels.found.extend(code_object.read(image, entry))
            return
    kernels.unmeasured[entry.architecture] += 1
