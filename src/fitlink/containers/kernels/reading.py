"""Gathers the kernels of every entry that holds machine code."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable

from fitlink.containers import device_code
from fitlink.containers.entry import Entry
from fitlink.containers.kernels import code_object, cubin
from fitlink.containers.kernels.kernel import Kernels
from fitlink.containers.reading import READERS, starts_with, walk
from fitlink.elf.image import Image
from fitlink.elf.layouts import MAGIC as ELF_MAGIC


def read_kernels(entries: Iterable[Entry]) -> Kernels:
    kernels = Kernels([], Counter())
    pending = deque(entries)
    while pending:  # Letting go of a bundle's last entry frees its decompressed bytes.
        entry = pending.popleft()
        if entry.architecture == "host" or not entry.size:
            continue
        is_source = entry.format == "cuda" and not entry.architecture.startswith("sm_")
        code = memoryview(b"" if is_source else entry.read())
        if entry.format == "llvm" and starts_with(code, *READERS):
            pending.extend(each for each in walk(code, entry.origin) if each.format != "llvm")
        else:
            _add(kernels, entry, code)
    return kernels


def _add(kernels: Kernels, entry: Entry, code: memoryview) -> None:
    place = f"{entry.origin} ({entry.architecture})"
    image = Image(code, place) if starts_with(code, ELF_MAGIC) else None
    vendor = device_code.format_of(image) if image else None
    if image and image.sections and vendor == "cuda":
        found = cubin.read(image)
    elif image and image.sections and vendor == "hip" and code_object.has_metadata(image):
        found = code_object.read(image)
    else:
        kernels.unmeasured[entry.architecture] += 1
        return
    kernels.found.extend(
        each._replace(architecture=entry.architecture, origin=entry.origin) for each in found
    )
