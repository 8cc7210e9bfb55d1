"""Finds containers, alone or in host files, and unpacks them.

A linker concatenates the containers of its inputs and pads between them with zeros. So a section
is walked: parse one container, go to its end, skip zeros, expect the next. Magics are not
searched for there, because a payload may hold one. Other data is left to `searching`.
"""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from fitlink.containers import cuda, device_code, hip, offloading
from fitlink.containers.background import read_ahead
from fitlink.containers.entry import ContainerView, Entry, Origin, printable
from fitlink.containers.paths import numbered_path, view_of
from fitlink.containers.searching import read_elf, search
from fitlink.diagnostics import error
from fitlink.elf import archive
from fitlink.elf import constants as elf
from fitlink.elf.image import Image, SectionHeader
from fitlink.elf.layouts import MAGIC as ELF_MAGIC
from fitlink.files import Outputs, beside, load_file, make_folder
from fitlink.native.host import is_special
from fitlink.parameters import Source, checked

if TYPE_CHECKING:
    from fitlink.files import Buffer

READERS = {
    hip.MAGIC: hip.read_plain,
    hip.COMPRESSED_MAGIC: hip.read_compressed,
    cuda.MAGIC: cuda.read,
    offloading.MAGIC: offloading.read,
}
SECTIONS = (b".hip_fatbin", b".nv_fatbin", b"__nv_relfatbin", b".llvm.offloading")
ZEROS = re.compile(rb"\0*")
BITCODE_MAGIC = b"BC\xc0\xde"


@checked
def read(source: Source) -> list[Entry]:
    """List the entries of a container, object, archive, executable or library, in file order.

    targets = [entry.target for entry in containers.read("libkernels.so")]
    """
    data, name = view_of(source)
    if not is_readable(data):
        raise error("not-a-container", "not a GPU container, ELF file or archive", place=name)
    return list(read_any(data, name))


def is_readable(data: memoryview) -> bool:
    return bool(starts_with(data, archive.MAGIC, archive.THIN_MAGIC, ELF_MAGIC, *READERS))


def read_any(data: memoryview, name: str) -> Iterator[Entry]:
    """A file of any other kind has no entries."""
    if starts_with(data, archive.MAGIC, archive.THIN_MAGIC):
        return read_archive(archive.Archive(data, name))
    return read_host_file(data, name)


def starts_with(data: memoryview, *magics: bytes) -> bytes | None:
    return next((magic for magic in magics if data[: len(magic)] == magic), None)


def read_archive(library: archive.Archive) -> Iterator[Entry]:
    for member in library.members():
        data = member_contents(library, member)
        yield from read_host_file(data, f"{library.name}({printable(member.name)})")


def member_contents(library: archive.Archive, member: archive.Member) -> memoryview:
    if not library.thin:
        return library.contents(member)
    path = beside(os.fsencode(library.name), member.name)
    if b"\0" in path or is_special(path):
        raise library.damaged(f"its member {printable(member.name)} is not a file")
    return load_file(path)


def read_host_file(data: memoryview, name: str) -> Iterator[Entry]:
    if starts_with(data, *READERS):
        yield from walk(data, Origin(name))
    elif starts_with(data, ELF_MAGIC):
        image = Image(data, name)
        if device_code.format_of(image):
            yield device_code.entry_for(image, data, Origin(name))
        else:
            yield from read_sections(image)


def read_sections(image: Image) -> Iterator[Entry]:
    if not image.sections:
        message = "it has no section table, by which to find containers"
        raise error("no-sections", message, place=image.name)
    for section in image.sections:
        if section.name in SECTIONS:
            yield from walk(image.contents(section), Origin(image.name, printable(section.name)))
        elif section.name.startswith(hip.MAGIC) and section.type != elf.SHT_NOBITS:
            # With -fgpu-rdc, an object has a section for each entry, named after its id.
            target = printable(section.name.removeprefix(hip.MAGIC))
            origin = Origin(image.name, hip.MAGIC.decode())
            yield hip.make_entry(target, image.contents(section), origin)
        elif is_data(section):
            yield from search(image.contents(section), Origin(image.name, printable(section.name)))


def is_data(section: SectionHeader) -> bool:
    if section.type != elf.SHT_PROGBITS or section.flags & elf.SHF_EXECINSTR:
        return False
    return not section.name.startswith(b".debug")


def walk(data: memoryview, origin: Origin) -> Iterator[Entry]:
    # HIP's runtime also loads a code object that is in no bundle.
    readers = {**READERS, ELF_MAGIC: read_elf}
    offset = 0
    while (zeros := ZEROS.match(data, offset)) and (offset := zeros.end()) < len(data):
        view = ContainerView(data[offset:], origin._replace(offset=offset))
        magic = starts_with(view.data, *readers)
        if not magic:
            raise view.origin.damaged(
                f"expected a container or padding, but found {view.data[:8].hex(' ')}"
            )
        entries, size = readers[magic](view)
        yield from entries
        offset += size


@checked
def extract(source: Source, folder: str | os.PathLike[str], only: Iterable[str] = ()) -> list[str]:
    """Write each entry to a file in `folder`, and return their paths.

        paths = containers.extract("libkernels.so", "code/", only=["gfx942"])

    `only` picks entries by target, architecture or processor.
    """
    indexes, pending = select(read(source), list(only))
    make_folder(folder)
    outputs, paths = Outputs.made_from([source]), []
    for index, (entry, code) in zip(indexes, read_ahead(pending), strict=True):
        paths.append(numbered_path(folder, index, entry.target, suffix_for(entry, code)))
        outputs.write(paths[-1], code)
    return paths


def select(entries: list[Entry], wanted: list[str]) -> tuple[list[int], deque[Entry]]:
    """The positions of the entries that are wanted, and those entries."""

    def names(entry: Entry) -> set[str]:
        return {entry.target, entry.architecture, entry.architecture.partition(":")[0]}

    for name in wanted:
        if not any(name in names(entry) for entry in entries):
            present = ", ".join(sorted({entry.architecture for entry in entries})) or "none"
            raise error("no-such-entry", f"no entry is for {name}", notes=[f"there are: {present}"])
    indexes = [
        index
        for index, entry in enumerate(entries)
        if not wanted or names(entry).intersection(wanted)
    ]
    return indexes, deque(entries[index] for index in indexes)


def suffix_for(entry: Entry, code: Buffer) -> str:
    if entry.format == "cuda":
        kind = entry.target.partition("_")[0]
        return {"sm": "cubin", "compute": "ptx", "lto": "ltoir"}.get(kind, "bin")
    return {ELF_MAGIC: "co", BITCODE_MAGIC: "bc"}.get(bytes(code[:4]), "bin")
