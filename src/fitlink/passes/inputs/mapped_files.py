"""The bytes of input files.

A mapped file that is cut short raises SIGBUS, which a command can catch but a library must not
risk for its caller. So a library reads its files. No descriptor is kept open.
"""

from __future__ import annotations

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
from cython.cimports.fitlink.native.host import system
from cython.cimports.fitlink.native.memory import Arena
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, Span, Status, Text, i64, u64
from cython.cimports.fitlink.passes.inputs.mapped_files import (
    Opening,
    OpeningRef,
    is_bytecode_section,
)

from fitlink.diagnostics import LinkError, error
from fitlink.files import copy_file, failure, show_path
from fitlink.native import host

SMALLEST_MAPPED = cython.declare(u64, 32 << 10)  # Reading less is quicker than mapping it.
LARGEST_READ = cython.declare(u64, 64 << 20)
SMALLEST_HOLE = cython.declare(u64, 8 << 20)
FILES_AT_ONCE = cython.declare(Index, 8)


class Source:
    """Bytes that stay where they are for as long as the link lasts."""

    def __init__(self, owner: object) -> None:
        self.owner = owner
        self.span: Span
        self.mapped = False
        self.status: Status  # Of a whole file, as it was opened.
        self.descriptor, self.failure = -1, 0  # While it is being opened.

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
        return (status.device, status.inode) if status.is_regular else None

    def was_rewritten(self, path: bytes) -> bool:
        """A mapped file that was removed, or replaced by another, lives on unharmed."""
        now, was = cython.declare(Status), cython.address(self.status)
        if system.status_at(path, cython.address(now)) or now.inode != was.inode:
            return False
        return bool(now.size != was.size or now.modified != was.modified)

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
    """The host is called directly, since a link may open tens of thousands of files."""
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
    source.descriptor = system.open_input(path)
    if source.descriptor < 0 or system.status_of(source.descriptor, cython.address(source.status)):
        source.failure = system.last_failure()


@cython.cfunc
@cython.nogil
def _take_ordinary(arena: Arena, source: Source, may_map: cython.bint) -> cython.int:
    """Map or read a file and close it, unless it needs more than that."""
    size = source.status.size
    if source.failure or not source.status.is_regular or _has_holes(source):
        return 0
    if may_map and size >= SMALLEST_MAPPED:
        data = system.map_input(source.descriptor, size, cython.NULL)
        if not data:
            source.failure = system.last_failure()
            return 0
        source.span, source.mapped = Span(data, size), True
    elif size < LARGEST_READ:
        data = arena.allocate(size)
        done: i64 = system.read_input(source.descriptor, data, size)
        if done < 0:
            source.failure = system.last_failure()
            return 0
        source.span = Span(data, done)
    else:
        return 0
    system.close_input(source.descriptor)
    source.descriptor = -1
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _has_holes(source: Source) -> cython.bint:
    return source.status.stored + SMALLEST_HOLE < source.status.size


@cython.cfunc
def _finish(graph: Graph, source: Source, path: bytes, may_map: cython.bint, room: u64) -> Source:
    """Do the rest of opening a file, which needs the GIL."""
    descriptor, size = source.descriptor, source.status.size
    try:
        if source.failure:
            raise system.os_error(source.failure)
        if not source.status.is_regular:
            return _read_stream(graph, descriptor, path)
        if descriptor >= 0 and may_map:
            source.span, source.mapped = Span(graph.arena.map(size, descriptor, room), size), True
            if _has_holes(source):
                _blank_holes(descriptor, source)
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
        system.close_input(source.descriptor)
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
    data = host.read_stream(descriptor, LARGEST_READ + 1)
    if len(data) > LARGEST_READ:
        message = f"an input that is not a regular file is limited to {LARGEST_READ} bytes"
        raise error("too-large", message, place=show_path(path))
    return source_of(graph, data)


def _blank_holes(descriptor: int, source: Source) -> None:
    size = source.span.size
    start: u64 = 0
    for stored in [*host.stored_ranges(descriptor, size), range(size, size)]:
        hole: u64 = stored.start - start
        if hole >= SMALLEST_HOLE and system.blank_hole(source.span.data + start, hole):
            raise MemoryError
        start = stored.stop
