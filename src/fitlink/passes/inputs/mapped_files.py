"""The bytes of input files.

A mapped file that is cut short raises SIGBUS, which a command can catch but a library must not
risk for its caller. So a library reads its files. No descriptor is kept open.
"""

from __future__ import annotations

import posix

import cython
from cython.cimports.cpython.buffer import PyBUF_READ
from cython.cimports.cpython.memoryview import PyMemoryView_FromMemory, PyMemoryView_GET_BUFFER
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import View, ViewRef, open_view, string_in
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.native.bits import bit
from cython.cimports.fitlink.native.bytes import (
    compare_bytes,
    copy_bytes,
    fits,
    read16,
    span_of,
    text_to_bytes,
    to_bytes,
)
from cython.cimports.fitlink.native.types import Bytes, Span, Text, i64, u64
from cython.cimports.fitlink.passes.inputs.mapped_files import (
    O_CLOEXEC,
    O_NONBLOCK,
    O_RDONLY,
    S_ISREG,
    Status,
    close,
    fstat,
    is_bytecode_section,
    open_file,
    read,
    stat,
)
from cython.cimports.libc.errno import errno

from fitlink.diagnostics import error
from fitlink.files import copy_file, failure, show_path

SMALLEST_MAPPED = cython.declare(u64, 32 << 10)  # Reading less is quicker than mapping it.
LARGEST_READ = cython.declare(u64, 64 << 20)
SMALLEST_HOLE = cython.declare(u64, 8 << 20)
BLOCK_SIZE = cython.declare(u64, 512)  # Of st_blocks.


class Source:
    """Bytes that stay where they are for as long as the link lasts."""

    def __init__(self, owner: object) -> None:
        self.owner = owner
        self.span: Span
        self.file_start: Bytes = cython.NULL  # Of the file that it is, or is a part of.
        self.mapped = False
        self.status: Status  # Of a whole file, as it was opened.

    def __len__(self) -> int:
        return self.span.size

    def part(self, offset: u64, size: u64) -> Source:
        if not fits(offset, size, self.span.size):
            raise IndexError(offset)
        part = Source(self.owner)
        part.span = Span(self.span.data + offset, size)
        part.file_start, part.mapped = self.file_start, self.mapped
        return part

    def identity(self) -> tuple[int, int] | None:
        status = cython.address(self.status)
        return (status.st_dev, status.st_ino) if S_ISREG(status.st_mode) else None

    def was_rewritten(self, path: bytes) -> bool:
        """A mapped file that was removed, or replaced by another, lives on unharmed."""
        now, was = cython.declare(Status), cython.address(self.status)
        if not self.mapped or stat(path, cython.address(now)) or now.st_ino != was.st_ino:
            return False
        return bool(
            now.st_size != was.st_size
            or now.st_mtim.tv_sec != was.st_mtim.tv_sec
            or now.st_mtim.tv_nsec != was.st_mtim.tv_nsec
        )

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


def bytecode_sections(graph: Graph, source: Source, label: bytes) -> list[bytes]:
    """The names of an ELF object's sections of gcc's or LLVM's LTO bytecode."""
    names: list[bytes] = []
    if not source.elf_kind():
        return names
    view = cython.cast(ViewRef, graph.arena.allocate(cython.sizeof(View)))
    view.label, view.image = span_of(label).data, source.span
    open_view(graph.arena, view)
    for i in range(view.section_count):
        if view.headers[i].flags & bit(elf.SHF_EXCLUDE_BIT):
            name = string_in(view, view.section_names, view.headers[i].name)
            if is_bytecode_section(name):
                names.append(text_to_bytes(name))
    return names


def prefixed(graph: Graph, head: bytes, body: Source, path: bytes) -> Source:
    """Join some bytes to the front of a file's. A mapped file is mapped again, and not copied."""
    if body.mapped:
        body = open_source(graph, path, True, len(head))
    if not body.mapped:
        return source_of(graph, head + body.view())
    body.span = Span(body.span.data - len(head), body.span.size + len(head))
    copy_bytes(body.span.data, span_of(head).data, len(head))
    return body


def open_source(graph: Graph, path: bytes, may_map: cython.bint, room: u64 = 0) -> Source:
    """The C library is called directly, since a link may open tens of thousands of files."""
    name: Text = path
    with cython.nogil:
        descriptor = open_file(name, O_RDONLY | O_NONBLOCK | O_CLOEXEC)
    try:
        _check(descriptor)
        source = Source(graph)
        _check(fstat(descriptor, cython.address(source.status)))
        if not S_ISREG(source.status.st_mode):
            return _read_stream(graph, descriptor, path)
        if may_map and source.status.st_size >= SMALLEST_MAPPED:
            _map(graph, descriptor, source, room)
        elif source.status.st_size >= LARGEST_READ:
            _copy(graph, descriptor, source)
        else:
            _read(graph, descriptor, source)
        source.file_start = source.span.data
        return source
    except OSError as cause:
        raise failure("read", path, cause) from None
    finally:
        if descriptor >= 0:
            close(descriptor)


@cython.cfunc
def _check(result: i64) -> u64:
    if result < 0:
        code: cython.int = errno
        raise OSError(code, posix.strerror(code))
    return result


@cython.cfunc
def _map(graph: Graph, descriptor: cython.int, source: Source, room: u64) -> None:
    size = source.status.st_size
    source.span, source.mapped = Span(graph.arena.map(size, descriptor, room), size), True
    if source.status.st_blocks * BLOCK_SIZE + SMALLEST_HOLE < size:
        _blank_holes(graph, descriptor, source)


@cython.cfunc
def _read(graph: Graph, descriptor: cython.int, source: Source) -> None:
    data = graph.arena.allocate(source.status.st_size)
    with cython.nogil:
        size: i64 = read(descriptor, data, source.status.st_size)
    source.span = Span(data, _check(size))


@cython.cfunc
def _copy(graph: Graph, descriptor: cython.int, source: Source) -> None:
    """For a large file, which may be mostly holes, or too long for one `read`."""
    copy = copy_file(descriptor)
    graph.kept.append(copy)
    view = PyMemoryView_GET_BUFFER(copy)
    source.span = Span(cython.cast(Bytes, view.buf), view.len)


def _read_stream(graph: Graph, descriptor: int, path: bytes) -> Source:
    """Read a pipe, or /dev/null, which build tools give as an empty script."""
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
