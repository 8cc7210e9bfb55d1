"""A thread that reads ahead of the loader, which must itself go in order.

Half of loading is to fault inputs in and to hash their names. This thread does that for every
object and archive member that has been opened, wanted or not. The loader never waits for it: it
takes what is ready, and does the rest itself. So the thread cannot change a result, and it reports
no errors.
"""

import _thread

import cython
from cython.cimports.fitlink.elf.view import View, open_view
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.native.bits import atomic_add
from cython.cimports.fitlink.native.bytes import compare_bytes, fill_bytes
from cython.cimports.fitlink.native.memory import Arena, release_pages
from cython.cimports.fitlink.native.threads import sem_init, sem_post, sem_wait
from cython.cimports.fitlink.native.types import Bytes, Index, Span, u64
from cython.cimports.fitlink.passes.inputs.mapped_files import Source
from cython.cimports.fitlink.passes.inputs.name_hashes import (
    Directory,
    Name,
    NameRef,
    NamesRef,
    measure_directory,
    measure_symbols,
    position_of,
)
from cython.cimports.fitlink.passes.inputs.read_ahead import (
    HashedFile,
    HashedFileRef,
    Request,
    RequestRef,
)

from fitlink.diagnostics import LinkError
from fitlink.elf.archive import HEADER_SIZE
from fitlink.native.threads import start_thread
from fitlink.passes.inputs.free_pages import SMALLEST_LINK

WORTH_A_THREAD = cython.declare(u64, 10_000)  # Fewer names than this start no thread.
BYTES_FOR_A_NAME = cython.declare(u64, 1024)  # To guess an object's names from its size.
WORTH_RELEASING = cython.declare(u64, 96 << 10)
MEMBER_START = cython.declare(u64, HEADER_SIZE)


class ReadAhead:
    def __init__(self, graph: Graph, may_start: cython.bint) -> None:
        self.graph = graph  # It keeps the inputs mapped.
        self.arena = Arena()
        self.requests: dict[int, int] = {}  # Each one's address, by that of its file's bytes.
        self.first = cython.cast(RequestRef, self.arena.allocate(cython.sizeof(Request)))
        self.last = self.current = self.first
        self.waiting: object
        sem_init(cython.address(self.waiting), 0, 0)
        self.no_label = self.arena.allocate(1)
        self.size = self.name_count = self.listed_count = 0
        self.may_start, self.stopped = may_start, False
        self.busy: _thread.LockType | None = None

    def request_object(self, source: Source) -> None:
        self.send(source, Directory(cython.NULL, 0, 0, Span(cython.NULL, 0)))

    def send(self, source: Source, directory: Directory) -> cython.int:
        if self.stopped or self.request_for(source):
            return 0
        request = cython.cast(RequestRef, self.arena.allocate(cython.sizeof(Request)))
        request.image, request.mapped, request.directory = source.span, source.mapped, directory
        self.requests[cython.cast(u64, source.file_start)] = cython.cast(u64, request)
        self.last.next = request
        self.last = request
        sem_post(cython.address(self.waiting))
        self.name_count += directory.count or source.span.size // BYTES_FOR_A_NAME
        self.listed_count += directory.count
        self.size += source.span.size
        if self.name_count >= WORTH_A_THREAD and self.may_start and self.busy is None:
            self.graph.arena.expect_much()
            # Wait until it has had the GIL, which it might otherwise not get for milliseconds.
            started = _thread.allocate_lock()
            started.acquire()
            self.busy = start_thread(self.roam, started)
            started.acquire(self.busy.locked())
        return 0

    def expect_names(self) -> None:
        """Grow the symbol table once, for all the archives that have been requested."""
        self.graph.expect_names(self.listed_count)

    def stop(self) -> None:
        """End the thread, and free its results."""
        self.stopped = True
        self.requests.clear()
        if self.busy is not None:
            sem_post(cython.address(self.waiting))
            self.busy.acquire()
            if self.size >= SMALLEST_LINK:
                self.release_unused()
        self.busy, self.arena = None, Arena()

    def release_unused(self) -> cython.int:
        """Give back the pages of the members that were read in vain."""
        request = self.first
        while request:
            start: Bytes = cython.NULL
            for i in range(request.result_count if request.mapped else 0):
                result = request.results + i
                if not result.used and result.subject != request.directory.text.data:
                    start = start if start else result.subject
                elif start:
                    if result.subject - start >= WORTH_RELEASING:
                        release_pages(start, result.subject - start)
                    start = cython.NULL
            request = request.next
        return 0

    def request_for(self, source: Source) -> RequestRef:
        address: u64 = self.requests.get(cython.cast(u64, source.file_start), 0)
        return cython.cast(RequestRef, address)

    def names_at(self, source: Source, subject: Bytes) -> NamesRef:
        """The hashed names of this object or index, or NULL if they are not ready."""
        request = self.request_for(source)
        if not request:
            return cython.cast(NamesRef, cython.NULL)
        low: Index = 0
        high: Index = atomic_add(cython.address(request.result_count), 0)
        while low < high:
            middle = (low + high) // 2
            if request.results[middle].subject == subject:
                request.results[middle].used = True
                names: NamesRef = cython.address(request.results[middle].names)
                return names
            if request.results[middle].subject < subject:
                low = middle + 1
            else:
                high = middle
        if request.reached < subject:
            request.reached = subject
        return cython.cast(NamesRef, cython.NULL)

    def leave(self, source: Source) -> cython.int:
        """Say that the loader has gone on to later files."""
        request = self.request_for(source)
        if request:
            request.reached = request.image.data + request.image.size
        return 0

    def roam(self, started: _thread.LockType) -> None:
        started.release()
        while not self.stopped:
            try:
                with cython.nogil:
                    while not sem_wait(cython.address(self.waiting)) and not self.stopped:
                        self.current = self.current.next
                        self.serve_request(self.current)
            except (LinkError, MemoryError):
                continue

    def serve_request(self, request: RequestRef) -> cython.int:
        directory = cython.address(request.directory)
        most: u64 = 2
        for entry in range(1, directory.count):
            most += position_of(directory, entry - 1) != position_of(directory, entry)
        request.results = cython.cast(
            HashedFileRef, self.arena.allocate(most * cython.sizeof(HashedFile))
        )
        if not directory.positions:
            return self.read_object(request, 0, request.image.size)
        if request.reached < directory.text.data:
            result = _start_result(self.arena, request, directory.text.data, directory.count)
            if measure_directory(directory, cython.address(result.names)):
                atomic_add(cython.address(request.result_count), 1)
        # A member is taken to run up to the next. The loader checks its true size.
        start: u64 = 0
        lowest: u64 = directory.text.data - request.image.data
        for entry in range(directory.count):
            position = position_of(directory, entry)
            if lowest < position < request.image.size - MEMBER_START and not self.stopped:
                self.read_object(request, start or position, position)
                lowest = start = position + MEMBER_START
        return self.read_object(request, start or request.image.size, request.image.size)

    def read_object(self, request: RequestRef, offset: u64, end: u64) -> cython.int:
        start = request.image.data + offset
        if not request.reached < start or end - offset < 4 or compare_bytes(start, b"\x7fELF", 4):
            return 0
        view = cython.declare(View)
        fill_bytes(cython.address(view), 0, cython.sizeof(View))
        view.label = self.no_label
        view.image = Span(start, end - offset)
        open_view(self.arena, cython.address(view))
        result = _start_result(self.arena, request, start, view.symbol_count - view.first_global)
        measure_symbols(cython.address(view), view.first_global, cython.address(result.names))
        atomic_add(cython.address(request.result_count), 1)
        return 0


@cython.cfunc
@cython.nogil
def _start_result(arena: Arena, request: RequestRef, subject: Bytes, count: u64) -> HashedFileRef:
    """Make room for a file's names. The loader sees them once `result_count` includes them."""
    result = request.results + request.result_count
    result.subject = subject
    result.names.rows = cython.cast(NameRef, arena.allocate(count * cython.sizeof(Name)))
    return result
