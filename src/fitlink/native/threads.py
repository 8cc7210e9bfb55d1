"""Running one job over many items, in threads that do not hold the GIL.

Threads live for one link. A longer life would be process-wide state, and would not survive `fork`.
"""

from __future__ import annotations

import _thread
from time import perf_counter

import cython
from cython.cimports.fitlink.native.atomics import (
    add_relaxed,
    is_set,
    load_pointer,
    set_flag,
    store_pointer,
)
from cython.cimports.fitlink.native.bits import atomic_add
from cython.cimports.fitlink.native.host import system
from cython.cimports.fitlink.native.types import Index, Indices

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

BATCH = cython.declare(Index, 4096)
# A waiting thread yields this often before it sleeps, since waking it takes about as long.
MOST_YIELDS = cython.declare(Index, 200)
# Like a thread's CPU time, this is kept for each thread, so it covers every pool of a link.
_clock = _thread._local()


def parallel_time() -> float:
    """The seconds that this thread has spent running tasks, even if it had no helper."""
    seconds: float = getattr(_clock, "seconds", 0.0)
    return seconds


def count_as_parallel(start: float) -> None:
    """Add the time since `start`, which `perf_counter` gave."""
    _clock.seconds = parallel_time() + perf_counter() - start


class ThreadPool:
    """A link's threads: the caller, and helpers that start when they are first needed.

    The caller waits only for a helper that is working on an item, so a late one costs nothing.
    """

    def __init__(self) -> None:
        self.size = 1
        self.helpers: list[_thread.LockType] = []
        self.task: cython.p_void = cython.NULL  # The task that helpers may join, if any.
        self.busy = 0
        self.calls = system.new_semaphore(0)
        self.departures = system.new_semaphore(0)
        self.closed = False

    def __dealloc__(self) -> None:
        system.free_semaphore(self.calls)
        system.free_semaphore(self.departures)

    def share(self, task: Task) -> cython.int:
        item: Index = 0
        start = perf_counter()
        self.offer(task)
        try:
            with cython.nogil:
                task.drain(0, cython.address(item))
        except BaseException as failure:
            task.fail(item, failure)
        self.withdraw()
        count_as_parallel(start)
        return 0

    def offer(self, task: Task) -> None:
        """Call the helpers to a task. The pool can run no other until `withdraw`."""
        wanted: Index = 0 if self.closed else min(self.size, task.item_count)
        while len(self.helpers) + 1 < wanted:
            self.helpers.append(start_thread(self.serve, len(self.helpers) + 1))
        store_pointer(cython.address(self.task), cython.cast(cython.p_void, task))
        with cython.nogil:
            for _ in range(1, wanted):
                system.post(self.calls)

    def withdraw(self) -> None:
        """Let no more helpers join the task, and wait for those that have."""
        store_pointer(cython.address(self.task), cython.NULL)
        with cython.nogil:
            tries: Index = 0
            while atomic_add(cython.address(self.busy), 0):
                tries += 1
                if tries < MOST_YIELDS:
                    system.yield_thread()
                else:
                    system.wait(self.departures)

    def serve(self, worker: Index) -> None:
        """The GIL is not taken between tasks, since the caller would keep it waiting."""
        item: Index = 0
        task: cython.p_void = cython.NULL
        closed = cython.address(self.closed)
        while not is_set(closed):
            try:
                with cython.nogil:
                    while self.await_call():
                        atomic_add(cython.address(self.busy), 1)
                        task = load_pointer(cython.address(self.task))
                        if task and worker < self.size:
                            cython.cast(Task, task).drain(worker, cython.address(item))
                        self.leave()
            except BaseException as failure:
                cython.cast(Task, task).fail(item, failure)
                self.leave()

    def await_call(self) -> cython.bint:
        system.wait(self.calls)
        return not is_set(cython.address(self.closed))

    def leave(self) -> cython.void:
        atomic_add(cython.address(self.busy), -1)
        system.post(self.departures)

    def close(self) -> None:
        set_flag(cython.address(self.closed))
        for _ in self.helpers:
            system.post(self.calls)
        while self.helpers:
            self.helpers.pop().acquire()


class Task:
    """A pass over numbered items. Its result must not depend on which thread takes which."""

    def work(self, item: Index, worker: Index) -> cython.int:
        """Handle one item. `worker` numbers the thread, for indexing scratch space."""
        first = item * self.batch
        return self.work_on_rows(first, min(first + self.batch, self.row_count), worker)

    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        """Override this instead, where the items are the rows of a table."""
        return 0

    def run_on_rows(self, count: Index, thread_pool: ThreadPool) -> cython.int:
        return self.run_in_batches(count, BATCH, thread_pool)

    def run_in_batches(self, count: Index, batch: Index, thread_pool: ThreadPool) -> cython.int:
        """For rows that each take much more or less work than most."""
        self.row_count, self.batch = count, batch
        return self.run((count + batch - 1) // batch, thread_pool)

    def run(self, count: Index, thread_pool: ThreadPool) -> cython.int:
        """Handle every item. Of several failures, the first item's is raised, as in one thread."""
        self.next_item = 0
        self.item_count = count
        self.stopped = False
        self.failures: list[tuple[int, BaseException]] = []
        thread_pool.share(self)
        if self.failures:
            raise min(self.failures, key=_item_of)[1]
        return 0

    def drain(self, worker: Index, item: Indices) -> cython.int:
        """Take items until none is left. If one fails, its number stays in `item`."""
        while not is_set(cython.address(self.stopped)):
            item[0] = add_relaxed(cython.address(self.next_item), 1)
            if item[0] >= self.item_count:
                break
            self.work(item[0], worker)
        return 0

    def fail(self, item: Index, failure: object) -> cython.int:
        assert isinstance(failure, BaseException)
        set_flag(cython.address(self.stopped))
        self.failures.append((item, failure))
        return 0


def start_thread(job: Callable[[Any], None], argument: object) -> _thread.LockType:
    """Return a lock that is held until the job ends. It is free at once if no thread can start."""
    busy = _thread.allocate_lock()
    busy.acquire()
    try:
        _thread.start_new_thread(_run_job, (job, argument, busy))
    except RuntimeError:
        busy.release()
    return busy


def _run_job(job: Callable[[Any], None], argument: object, busy: _thread.LockType) -> None:
    try:
        job(argument)
    finally:
        busy.release()


def _item_of(failure: tuple[int, BaseException]) -> int:
    return failure[0]
