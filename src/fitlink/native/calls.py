"""Making calls of Python functions on a link's threads, where a library lets go of the GIL."""

import cython
from cython.cimports.fitlink.native.threads import Task, ThreadPool
from cython.cimports.fitlink.native.types import Index

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def call_all(
    calls: "list[tuple[Callable[[memoryview], bytes], memoryview]]", thread_pool: ThreadPool
) -> list[bytes]:
    """Each call is a function and its argument. They are begun in order."""
    task = Calls()
    task.calls, task.results = calls, [b""] * len(calls)
    task.run(len(calls), thread_pool)
    return task.results


@cython.final
@cython.cclass
class Calls(Task):
    calls: "list[tuple[Callable[[memoryview], bytes], memoryview]]"
    results: list[bytes]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        return self.call(item)

    @cython.cfunc
    @cython.with_gil
    @cython.exceptval(-1)
    def call(self, item: Index) -> cython.int:
        function, argument = self.calls[item]
        self.results[item] = function(argument)
        return 0
