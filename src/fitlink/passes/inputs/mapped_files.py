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
from cython.cimports.fitlink.elf.archive import skip_tables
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
from cython.cimports.fitlink.native.memory import MAP_FAILED, MAP_PRIVATE, PROT_READ, Arena, mmap
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, Span, Text, i64, u64
from cython.cimports.fitlink.passes.inputs.mapped_files import (
    O_CLOEXEC,
    O_NONBLOCK,
    O_RDONLY,
    S_ISREG,
    Opening,
    OpeningRef,
    Status,
    close,
    fstat,
    is_bytecode_section,
    open_file,
    read,
    stat,
)
from cython.cimports.libc.errno import errno

from fitlink.diagnostics import LinkError, error
from fitlink.files import copy_file, failure, show_path

SMALLEST_MAPPED = cython.declare(u64, 32 << 10)  # Reading less is quicker than mapping it.
LARGEST_READ = cython.declare(u64, 64 << 20)
SMALLEST_HOLE = cython.declare(u64, 8 << 20)
FILES_AT_ONCE = cython.declare(Index, 8)
BLOCK_SIZE = cython.declare(u64, 512)  # Of st_blocks.


class Source:
    """Bytes that stay where they are for as long as the link lasts."""

    def __init__(self, owner: object) -> None:
        self.owner = owner
        self.span: Span
        self.mapped = False
        self.status: Status  # Of a whole file, as it was opened.
        self.descriptor, self.failure = -1, 0  # While it is being opened; an errno.

    def __len__(self) -> int:
        return self.span.size

    def part(self, offset: u64, size: u64) -> Source:
        if not fits(offset, size, self.span.size):
            raise IndexError(offset)
        part = Source(self.owner)
        part.span = Span(self.span.data + offset, size)
        part.mapped = self.mapped
        return part

    def identity(self) -> tuple[int, int] | None:
        status = cython.address(self.status)
        return (status.st_dev, status.st_ino) if S_ISREG(status.st_mode) else None

    def was_rewritten(self, path: bytes) -> bool:
        """A mapped file that was removed, or replaced by another, lives on unharmed."""
        now, was = cython.declare(Status), cython.address(self.status)
        if stat(path, cython.address(now)) or now.st_ino != was.st_ino:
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
    return source


def view_of(graph: Graph, source: Source, label: bytes) -> ViewRef:
    """Look into an ELF file without loading it."""
    view = cython.cast(ViewRef, graph.arena.allocate(cython.sizeof(View)))
    view.label, view.image = graph.arena.copy(span_of(label).data, len(label)), source.span
    open_view(graph.arena, view)
    return view


def bytecode_sections(graph: Graph, source: Source, label: bytes) -> list[bytes]:
    """The names of an ELF object's sections of gcc's or LLVM's LTO bytecode."""
    names: list[bytes] = []
    if not source.elf_kind():
        return names
    view = view_of(graph, source, label)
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
    source, name = Source(graph), cython.cast(Text, path)
    with cython.nogil:
        _open(source, name)
        if not room:
            _take_ordinary(graph.arena, source, may_map)
    return _finish(graph, source, path, may_map, room)


@cython.final
@cython.cclass
class Opener(Task):
    """Opens many files in parallel."""

    graph: Graph
    rows: OpeningRef

    def open(
        self, graph: Graph, paths: list[bytes], may_map: list[bool]
    ) -> list[Source | LinkError]:
        """What `open_source` would return or raise for each, up to the first that fails."""
        count: Index = len(paths)
        sources = [Source(graph) for _ in paths]
        self.graph = graph
        self.rows = cython.cast(OpeningRef, graph.arena.allocate(count * cython.sizeof(Opening)))
        for i in range(count):
            self.rows[i] = Opening(paths[i], cython.cast(cython.p_void, sources[i]), may_map[i])
        results: list[Source | LinkError] = []
        try:
            self.run_in_batches(count, FILES_AT_ONCE, graph.thread_pool)
            for i in range(count):
                results.append(_finish(graph, sources[i], paths[i], self.rows[i].may_map, 0))
        except LinkError as refusal:
            results.append(refusal)
        finally:
            for source in sources[len(results) :]:
                _hand_over(graph, source)
        return results

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        for i in range(first, end):
            row = self.rows + i
            _open(cython.cast(Source, row.source), row.path)
            _take_ordinary(self.graph.arena, cython.cast(Source, row.source), row.may_map)
            # Telling what kind of file it is then faults no page in.
            skip_tables(cython.cast(Source, row.source).span)
        return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _open(source: Source, path: Text) -> cython.void:
    source.descriptor = open_file(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)
    if source.descriptor < 0 or fstat(source.descriptor, cython.address(source.status)):
        source.failure = errno


@cython.cfunc
@cython.nogil
def _take_ordinary(arena: Arena, source: Source, may_map: cython.bint) -> cython.int:
    """Map or read a file and close it, unless it needs more than that."""
    size = source.status.st_size
    if source.failure or not S_ISREG(source.status.st_mode) or _has_holes(source):
        return 0
    if may_map and size >= SMALLEST_MAPPED:
        data = cython.cast(
            Bytes, mmap(cython.NULL, size, PROT_READ, MAP_PRIVATE, source.descriptor, 0)
        )
        if data == MAP_FAILED:
            source.failure = errno
            return 0
        source.span, source.mapped = Span(data, size), True
    elif size < LARGEST_READ:
        data = arena.allocate(size)
        done: i64 = read(source.descriptor, data, size)
        if done < 0:
            source.failure = errno
            return 0
        source.span = Span(data, done)
    else:
        return 0
    close(source.descriptor)
    source.descriptor = -1
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _has_holes(source: Source) -> cython.bint:
    return source.status.st_blocks * BLOCK_SIZE + SMALLEST_HOLE < source.status.st_size


@cython.cfunc
def _finish(graph: Graph, source: Source, path: bytes, may_map: cython.bint, room: u64) -> Source:
    """Do the rest of opening a file, which needs the GIL."""
    descriptor, size = source.descriptor, source.status.st_size
    try:
        if source.failure:
            raise OSError(source.failure, posix.strerror(source.failure))
        if not S_ISREG(source.status.st_mode):
            return _read_stream(graph, descriptor, path)
        if descriptor >= 0 and may_map:
            source.span, source.mapped = Span(graph.arena.map(size, descriptor, room), size), True
            if _has_holes(source):
                _blank_holes(graph, descriptor, source)
        elif descriptor >= 0:
            _copy(graph, descriptor, source)
        return source
    except OSError as cause:
        raise failure("read", path, cause) from None
    finally:
        _hand_over(graph, source)


@cython.cfunc
def _hand_over(graph: Graph, source: Source) -> None:
    """Close a file that is still open, or else leave it to the arena to unmap."""
    if source.descriptor >= 0:
        close(source.descriptor)
        source.descriptor = -1
    elif source.mapped:
        graph.arena.mappings[cython.cast(u64, source.span.data)] = source.span.size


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
