"""Running one job over many items, in threads that do not hold the GIL.

Threads live for one pass. A pool would be process-wide state, and would not survive `fork`.
"""

import _thread

import cython
from cython.cimports.fitlink.native.types import Index, atomic_add

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

BATCH = cython.declare(Index, 4096)


class Task:
    """A pass over numbered items. Its result must not depend on which thread takes which."""

    def work(self, item: Index, worker: Index) -> cython.int:
        """Handle one item. `worker` numbers the thread, for indexing scratch space."""
        return self.work_on_rows(item * BATCH, min((item + 1) * BATCH, self.row_count), worker)

    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        """Override this instead, where the items are the rows of a table."""
        return 0

    def run_on_rows(self, count: Index, threads: Index) -> cython.int:
        self.row_count = count
        return self.run((count + BATCH - 1) // BATCH, threads)

    def run(self, count: Index, threads: Index) -> cython.int:
        """Handle every item. Of several failures, the first item's is raised, as in one thread."""
        self.next_item = 0
        self.item_count = count
        self.stopped = False
        self.failures: list[tuple[int, BaseException]] = []
        running = [start_thread(self.drain, worker) for worker in range(1, min(threads, count))]
        self.drain(0)
        for busy in running:
            busy.acquire()
        if self.failures:
            raise min(self.failures, key=_item_of)[1]
        return 0

    def drain(self, worker: Index) -> None:
        item: Index = 0
        try:
            with cython.nogil:
                while not self.stopped:
                    item = atomic_add(cython.address(self.next_item), 1)
                    if item >= self.item_count:
                        break
                    self.work(item, worker)
        except BaseException as failure:
            self.stopped = True
            self.failures.append((item, failure))


def start_thread(job: "Callable[[Any], None]", argument: object) -> _thread.LockType:
    """Return a lock that is held until the job ends. If there is no thread to be had, it is not."""
    busy = _thread.allocate_lock()
    busy.acquire()
    try:
        _thread.start_new_thread(_do, (job, argument, busy))
    except RuntimeError:
        busy.release()
    return busy


def _do(job: "Callable[[Any], None]", argument: object, busy: _thread.LockType) -> None:
    try:
        job(argument)
    finally:
        busy.release()


def _item_of(failure: tuple[int, BaseException]) -> int:
    return failure[0]
