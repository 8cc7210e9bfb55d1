"""The bytes of input files.

A mapped file that is cut short raises SIGBUS, which a command can catch but a library must not
risk for its caller. So a library reads all but the largest files. No descriptor is kept open.
"""

from __future__ import annotations

import posix
from _stat import S_ISREG

import cython
from cython.cimports.cpython.buffer import PyBUF_READ
from cython.cimports.cpython.memoryview import PyMemoryView_FromMemory
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import View, ViewRef, open_view, string_in
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.native.types import (
    Bytes,
    Span,
    bit,
    compare_bytes,
    copy_bytes,
    fits,
    read16,
    span_of,
    to_bytes,
    u64,
)
from cython.cimports.fitlink.passes.sources import is_bytecode_section

from fitlink.diagnostics import error
from fitlink.files import failure, show_path

SMALLEST_MAPPED = 32 << 10  # Reading less than this is quicker than mapping it.
LARGEST_READ = 64 << 20
SMALLEST_HOLE = 8 << 20
BLOCK_SIZE = 512  # Of st_blocks.


class Source:
    """Bytes that stay where they are for as long as the link lasts."""

    def __init__(self, owner: object) -> None:
        self.owner = owner
        self.span: Span
        self.file_start: Bytes = cython.NULL  # Of the file that it is, or is a part of.
        self.mapped = False
        self.mapped_version: tuple[int, ...] | None = None

    def __len__(self) -> int:
        return self.span.size

    def part(self, offset: u64, size: u64) -> Source:
        if not fits(offset, size, self.span.size):
            raise IndexError(offset)
        part = Source(self.owner)
        part.span = Span(self.span.data + offset, size)
        part.file_start, part.mapped = self.file_start, self.mapped
        return part

    def head(self, size: u64) -> bytes:
        return to_bytes(self.span.data, min(size, self.span.size))

    def view(self) -> memoryview:
        view: memoryview = PyMemoryView_FromMemory(
            cython.cast(cython.p_char, self.span.data), self.span.size, PyBUF_READ
        )
        return view

    def elf_kind(self) -> tuple[int, int, int] | None:
        """An ELF file's type, machine and word size. A file cut short before them has none."""
        data = self.span.data
        if self.span.size < 20 or compare_bytes(data, b"\x7fELF", 4):
            return None
        return read16(data + 16), read16(data + 18), 4 * data[4]


def source_of(graph: Graph, data: object) -> Source:
    """Use bytes given from Python. Unless they cannot change, they are copied."""
    frozen = data if type(data) is bytes else bytes(memoryview(data))  # type: ignore[arg-type]
    graph.kept.append(frozen)
    source = Source(graph)
    source.span = span_of(frozen)
    source.file_start = source.span.data
    return source


def holds_bytecode(graph: Graph, source: Source, label: bytes) -> bool:
    """Whether an ELF object has sections of gcc's or LLVM's LTO bytecode."""
    if not source.elf_kind():
        return False
    view = cython.cast(ViewRef, graph.arena.allocate(cython.sizeof(View)))
    view.label, view.image = span_of(label).data, source.span
    open_view(graph.arena, view)
    for i in range(view.section_count):
        if view.headers[i].flags & bit(elf.SHF_EXCLUDE_BIT):
            name = string_in(view, view.section_names, view.headers[i].name)
            if is_bytecode_section(name):
                return True
    return False


def prefixed(graph: Graph, head: bytes, body: Source, path: bytes) -> Source:
    """Join some bytes to the front of a file's. A mapped file is mapped again, and not copied."""
    if body.mapped:
        body = open_source(graph, path, True, len(head))
    if not body.mapped:
        return source_of(graph, head + body.view())
    body.span = Span(body.span.data - len(head), body.span.size + len(head))
    copy_bytes(body.span.data, span_of(head).data, len(head))
    return body


def open_source(graph: Graph, path: bytes, always_map: cython.bint, room: u64 = 0) -> Source:
    try:
        descriptor = posix.open(path, posix.O_RDONLY | posix.O_NONBLOCK)
        try:
            return _load(graph, descriptor, path, always_map, room)
        finally:
            posix.close(descriptor)
    except OSError as cause:
        raise failure("read", path, cause) from None


def _load(graph: Graph, descriptor: int, path: bytes, always_map: cython.bint, room: u64) -> Source:
    status = posix.fstat(descriptor)
    size = status.st_size
    if size >= (SMALLEST_MAPPED if always_map else LARGEST_READ) and S_ISREG(status.st_mode):
        source = Source(graph)
        source.span = Span(graph.arena.map(size, descriptor, room), size)
        source.file_start = source.span.data
        source.mapped, source.mapped_version = True, _version(status)
        if status.st_blocks * BLOCK_SIZE + SMALLEST_HOLE < size:
            _blank_holes(graph, descriptor, source)
        return source
    if S_ISREG(status.st_mode):
        return source_of(graph, posix.read(descriptor, size))
    # A pipe, or /dev/null, which build tools give as an empty script.
    posix.set_blocking(descriptor, True)
    with open(descriptor, "rb", closefd=False) as file:
        data = file.read(LARGEST_READ + 1)
    if len(data) > LARGEST_READ:
        message = f"an input that is not a regular file is limited to {LARGEST_READ} bytes"
        raise error("too-large", message, place=show_path(path))
    return source_of(graph, data)


def _blank_holes(graph: Graph, descriptor: int, source: Source) -> None:
    end: u64 = 0
    while end < source.span.size:
        start: u64 = posix.lseek(descriptor, end, posix.SEEK_HOLE)
        try:
            end = min(posix.lseek(descriptor, start, posix.SEEK_DATA), source.span.size)
        except OSError:  # There are no more data.
            end = source.span.size
        if end >= start + SMALLEST_HOLE:
            graph.arena.blank(source.span.data + start, end - start)


def version_of(path: bytes) -> tuple[int, ...]:
    try:
        return _version(posix.stat(path))
    except OSError:
        return ()


def _version(status: posix.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns
