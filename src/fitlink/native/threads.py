"""Running one job over many items, in threads that do not hold the GIL.

Threads live for one pass. A pool would be process-wide state, and would not survive `fork`.
"""

import _thread

import cython
from cython.cimports.fitlink.native.types import Index, atomic_add


class Task:
    """A pass over numbered items. Its result must not depend on which thread takes which."""

    def work(self, item: Index, worker: Index) -> cython.int:
        """Handle one item. `worker` numbers the thread, for indexing scratch space."""
        return 0

    def run(self, count: Index, threads: Index) -> cython.int:
        """Handle every item. Of several failures, the first item's is raised, as in one thread."""
        self.next_item = 0
        self.item_count = count
        self.stopped = False
        self.failures: list[tuple[int, BaseException]] = []
        running = []
        for worker in range(1, min(threads, count)):
            busy = _thread.allocate_lock()
            busy.acquire()
            try:
                _thread.start_new_thread(self.help, (worker, busy))
            except RuntimeError:  # The system has no more threads, and fewer do the same work.
                break
            running.append(busy)
        self.drain(0)
        for busy in running:
            busy.acquire()
        if self.failures:
            raise min(self.failures, key=_item_of)[1]
        return 0

    def help(self, worker: Index, busy: _thread.LockType) -> None:
        self.drain(worker)
        busy.release()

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


def _item_of(failure: tuple[int, BaseException]) -> int:
    return failure[0]
