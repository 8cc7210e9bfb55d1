"""Reading the inputs' names in parallel, ahead of the loader, which must itself go in order.

Most of loading is to fault inputs in, and to hash and compare their names. First all threads do
that for the archives' indexes. Then the loader starts, while the others do it for every object,
for the members that offer what those leave undefined, and so on. The loader is left with a number
for each name.

Which members will be loaded is only a guess, and the loader reads for itself whatever is not ready.
So this cannot change a result, and it reports no errors: after the first, it does no more.
"""

from time import perf_counter

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.archive import HEADER_SIZE, member_size
from cython.cimports.fitlink.elf.view import ViewRef, open_view
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.native.atomics import is_set, load_acquire, set_flag
from cython.cimports.fitlink.native.bits import atomic_replace, prefetch
from cython.cimports.fitlink.native.bytes import compare_bytes, fits
from cython.cimports.fitlink.native.host import system
from cython.cimports.fitlink.native.memory import Arena, own_vectors, push, thread_vectors
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Index, Indices, Span, u32, u64
from cython.cimports.fitlink.passes.inputs.mapped_files import Source
from cython.cimports.fitlink.passes.inputs.name_hashes import (
    Directory,
    Name,
    NameRef,
    has_versions,
    measure_directory,
    measure_symbols,
    position_of,
)
from cython.cimports.fitlink.passes.inputs.name_set import (
    NAMES_AT_ONCE,
    NameSet,
)
from cython.cimports.fitlink.passes.inputs.read_ahead import (
    Candidate,
    CandidateRef,
    Listing,
    ListingRef,
    ListingVector,
    Queue,
    QueueRef,
)

from fitlink.diagnostics import LinkError
from fitlink.native.threads import count_as_parallel

WORTH_THREADS = cython.declare(u64, 10_000)  # With fewer names, the loader is quicker alone.
BYTES_FOR_A_NAME = cython.declare(u64, 1024)  # To guess an object's names from its size.
USES_OF_A_NAME = cython.declare(u64, 3)  # To guess how many of the objects' names differ.
NAMES_FOR_A_THREAD = cython.declare(u64, 5_000)
TEXT_AHEAD = cython.declare(u64, 512)
MOST_YIELDS = cython.declare(Index, 200)  # Waking a thread would cost the loader more.
OBJECTS_AT_ONCE = cython.declare(Index, 64)

# The steps.
OPENING = cython.declare(cython.int, 1)
INDEXING = cython.declare(cython.int, 2)
READING = cython.declare(cython.int, 3)

# The states of a candidate.
UNWANTED = cython.declare(u32, 0)
QUEUED = cython.declare(u32, 1)
BUSY = cython.declare(u32, 2)
DONE = cython.declare(u32, 3)


class ReadAhead(Task):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.arena = Arena()  # For what the loader does not keep.
        self.sources: list[Source] = []  # The objects that are not in an archive,
        self.turns: list[int] = []  # and how many archives come before each.
        self.candidates: dict[int, int] = {}  # Each one's address, by that of its bytes.
        self.indexes: dict[int, int] = {}  # A position in `listings`, by the address of its names.
        self.listings: ListingVector
        # For the queues: one for each archive, of the candidates up to it.
        self.lock = system.new_semaphore(1)
        self.waiting = system.new_semaphore(0)
        self.size = self.listed_count = self.global_count = self.step = self.first_turn = 0
        self.no_label = graph.objects[0].view.label

    def __dealloc__(self) -> None:
        system.free_semaphore(self.lock)
        system.free_semaphore(self.waiting)

    def expect_object(self, source: Source) -> None:
        self.sources.append(source)
        self.turns.append(self.listings.count)
        self.size += source.span.size

    def expect_archive(
        self, image: Span, directory: Directory, is_whole: cython.bint
    ) -> cython.int:
        key: u64 = cython.cast(u64, directory.text.data)
        if key not in self.indexes:
            added = push(self.arena, cython.address(self.listings), cython.sizeof(Listing))
            self.listings.data[added].image = image
            self.listings.data[added].directory = directory
            self.listed_count += directory.count
            self.indexes[key] = added
        self.listings.data[cython.cast(Index, self.indexes[key])].is_whole |= is_whole
        return 0

    def start(self, most_threads: u64) -> None:
        """Begin on what is expected, if there is enough. The pool is then busy until `stop`."""
        guess: u64 = self.listed_count + self.size // BYTES_FOR_A_NAME
        name_count: u64 = self.listed_count
        if guess >= WORTH_THREADS and most_threads > 1:
            self.arena.expect_much()
            self.graph.arena.expect_much()
            self.graph.thread_pool.size = min(most_threads, guess // NAMES_FOR_A_THREAD)
            try:
                self.prepare()
                known: u64 = load_acquire(cython.address(self.names.count))
                name_count = known + self.global_count // USES_OF_A_NAME
            except (LinkError, MemoryError):
                self.stop()
        self.graph.expect_names(name_count)

    def stop(self) -> None:
        """Give the threads back, and free what the loader has not taken."""
        if self.step == READING:
            set_flag(cython.address(self.stopped))
            for _ in range(self.item_count):
                system.post(self.waiting)
            self.graph.thread_pool.withdraw()
            self.failures.clear()
        self.candidates.clear()
        self.indexes.clear()
        if self.step:
            self.step, self.arena = 0, Arena()
            self.names = NameSet(self.arena, 0, 0)

    def prepare(self) -> cython.int:
        arena, pool = self.arena, self.graph.thread_pool
        count: u64 = len(self.sources)
        self.scratch = thread_vectors(arena, pool.size)
        self.objects = cython.cast(CandidateRef, arena.allocate(count * cython.sizeof(Candidate)))
        for i in range(count):
            image = self.objects[i].view.image = cython.cast(Source, self.sources[i]).span
            self.candidates[cython.cast(u64, image.data)] = cython.cast(u64, self.objects + i)
            self.objects[i].turn = self.turns[i]
        size: u64 = (self.listings.count + 1) * cython.sizeof(Queue)
        self.queues = cython.cast(QueueRef, arena.allocate(size))
        self.step = OPENING
        self.run_in_batches(count, min(1 + count // OBJECTS_AT_ONCE, OBJECTS_AT_ONCE), pool)

        for i in range(count):
            view = cython.address(self.objects[i].view)
            self.global_count += view.symbol_count - view.first_global
            self.enqueue(self.objects + i)
        # Members use names that no index has.
        room: u64 = self.global_count + 2 * self.listed_count + WORTH_THREADS
        self.names = NameSet(arena, room, pool.size)
        self.step = INDEXING
        self.run_in_batches(self.listings.count, 1, pool)
        for i in range(self.listings.count):
            member = self.listings.data[i].members
            while member:
                start: u64 = cython.cast(u64, member.view.image.data + HEADER_SIZE)
                self.candidates[start] = cython.cast(u64, member)
                member = member.sibling

        # Each helper takes one item, which lasts until `stop`.
        self.step, self.next_item = READING, 0
        self.item_count = self.row_count = pool.size
        pool.offer(self)
        return 0

    def find_object(self, image: Span, takes: cython.bint) -> CandidateRef:
        """An object whose names are ready, or NULL. A caller that takes it may change it."""
        key: u64 = cython.cast(u64, image.data)
        address: u64 = self.candidates.pop(key, 0) if takes else self.candidates.get(key, 0)
        candidate = cython.cast(CandidateRef, address)
        if candidate and load_acquire(cython.address(candidate.state)) != DONE:
            start = perf_counter()
            try:
                with cython.nogil:
                    while load_acquire(cython.address(candidate.state)) != DONE:
                        if not self.read_once(candidate, 0) and not self.read_next(0):
                            system.yield_thread()
            except (LinkError, MemoryError):
                self.stop()
                return cython.cast(CandidateRef, cython.NULL)
            count_as_parallel(start)
        if candidate and candidate.numbers and candidate.view.image.size == image.size:
            return candidate
        return cython.cast(CandidateRef, cython.NULL)

    def take_index(self, directory: Directory, ids: Indices) -> cython.bint:
        """Fill in the ids of the symbols that an index lists, if they are ready."""
        position = self.indexes.get(cython.cast(u64, directory.text.data))
        if position is None:
            return False
        numbers = self.listings.data[cython.cast(Index, position)].numbers
        if numbers:
            self.names.identify(self.graph, numbers, directory.count, ids)
        return bool(numbers != cython.NULL)

    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        for i in range(first, end):
            if self.step == OPENING:
                self.open_object(self.objects + i)
            elif self.step == INDEXING:
                self.read_index(self.listings.data + i, worker)
        while self.step == READING and not is_set(cython.address(self.stopped)):
            for _ in range(MOST_YIELDS):
                if system.try_wait(self.waiting):
                    break
                system.yield_thread()
            else:
                system.wait(self.waiting)
            self.read_next(worker)
        return 0

    def enqueue(self, candidate: CandidateRef) -> cython.void:
        state = cython.address(candidate.state)
        if load_acquire(state) == UNWANTED and atomic_replace(state, UNWANTED, QUEUED):
            system.wait(self.lock)
            queue = self.queues + candidate.turn
            if queue.first:
                queue.last.next = candidate
            else:
                queue.first = candidate
            queue.last = candidate
            self.first_turn = min(self.first_turn, candidate.turn)
            system.post(self.lock)
            system.post(self.waiting)

    def read_next(self, worker: Index) -> cython.int:
        """Read what the loader will come to first. Return whether anything was queued."""
        system.wait(self.lock)
        while self.first_turn < self.listings.count and not self.queues[self.first_turn].first:
            self.first_turn += 1
        candidate = self.queues[self.first_turn].first
        if candidate:
            self.queues[self.first_turn].first = candidate.next
        system.post(self.lock)
        if candidate:
            self.read_once(candidate, worker)
        return bool(candidate != cython.NULL)

    def read_once(self, candidate: CandidateRef, worker: Index) -> cython.int:
        """Return whether it fell to this thread."""
        state = cython.address(candidate.state)
        if not atomic_replace(state, UNWANTED, BUSY) and not atomic_replace(state, QUEUED, BUSY):
            return False
        try:
            self.read_object(candidate, worker)
        finally:
            atomic_replace(state, BUSY, DONE)
        return True

    def read_index(self, listing: ListingRef, worker: Index) -> cython.int:
        directory, image = cython.address(listing.directory), listing.image
        count = directory.count
        names = cython.cast(NameRef, self.arena.allocate(count * cython.sizeof(Name)))
        if not measure_directory(self.graph.arena, directory, names):
            return 0
        numbers = cython.cast(Indices, self.arena.allocate(count * cython.sizeof(Index)))
        member = cython.cast(CandidateRef, cython.NULL)
        previous: u64 = 0
        for i in range(count):
            position = position_of(directory, i)
            if position > previous and fits(position, HEADER_SIZE, image.size):
                member = cython.cast(CandidateRef, self.arena.allocate(cython.sizeof(Candidate)))
                member.view.image = Span(image.data + position, image.size - position)
                member.is_member, member.sibling = True, listing.members
                member.turn = listing - self.listings.data
                member.listed, member.listed_numbers = names + i, numbers + i
                listing.members, previous = member, position
                if listing.is_whole:
                    self.enqueue(member)
            if member:
                member.listed_count += 1
            if not i % NAMES_AT_ONCE:
                self.names.look_ahead(names + i, count - i)
            numbers[i] = self.names.add(names + i, member, worker)
        listing.numbers = numbers
        return 0

    def open_object(self, candidate: CandidateRef) -> cython.int:
        """Leave the view empty if this is no ELF file."""
        view = cython.address(candidate.view)
        if candidate.is_member:
            size = member_size(view.image.data)
            if size < 0 or not fits(HEADER_SIZE, size, view.image.size):
                return 0
            view.image = Span(view.image.data + HEADER_SIZE, size)
        if view.image.size >= 4 and not compare_bytes(view.image.data, b"\x7fELF", 4):
            view.label = self.no_label
            open_view(self.graph.arena, view)
        return 0

    def read_object(self, candidate: CandidateRef, worker: Index) -> cython.int:
        view = cython.address(candidate.view)
        if candidate.is_member:
            self.open_object(candidate)
        if not view.word_size:
            return 0
        size: u64 = view.symbol_count * cython.sizeof(Index)
        numbers = cython.cast(Indices, self.graph.arena.allocate(size))
        # This comes first because it also streams into the cache what is then read at random.
        versions = candidate.may_have_versions = has_versions(view.symbol_names)
        _copy_listed(candidate, view, numbers)
        scratch = own_vectors(self.scratch, worker)
        self.arena.grow(scratch, cython.sizeof(Name), view.symbol_count - view.first_global)
        names, index = cython.cast(NameRef, scratch.data), view.first_global
        count = measure_symbols(self.graph.arena, view, numbers, names, versions)
        for i in range(count):
            while numbers[index]:
                index += 1
            if not i % NAMES_AT_ONCE:
                self.names.look_ahead(names + i, count - i)
            numbers[index] = self.names.add(names + i, cython.NULL, worker)
            entry = view.symbols + index
            provider = cython.cast(CandidateRef, self.names.rows[numbers[index]].provider)
            if provider and entry.section == elf.SHN_UNDEF and entry.info >> 4 != elf.STB_WEAK:
                self.enqueue(provider)
        candidate.numbers = numbers
        return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _copy_listed(member: CandidateRef, view: ViewRef, numbers: Indices) -> cython.void:
    """An index lists a member's definitions in their order, so they need not be looked up again."""
    done: Index = 0
    for i in range(view.first_global, view.symbol_count):
        entry, name = view.symbols + i, member.listed + done
        if done == member.listed_count:
            break
        if entry.section == elf.SHN_UNDEF:
            continue
        prefetch(name.text + TEXT_AHEAD)
        prefetch(name.text + TEXT_AHEAD + 64)
        text, size = view.symbol_names.data + entry.name, name.size + 1
        if fits(entry.name, size, view.symbol_names.size) and not compare_bytes(
            text, name.text, size
        ):
            numbers[i] = member.listed_numbers[done]
        done += 1
