"""Decompressing and hashing in other threads, which those libraries do without the GIL."""

from __future__ import annotations

import _thread
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Generic, TypeVar

from fitlink.native.threads import start_thread

if TYPE_CHECKING:
    from fitlink.containers.entry import Entry
    from fitlink.files import Buffer

Result = TypeVar("Result")

WORTH_A_THREAD = 64 << 10
MOST_ENTRIES_AHEAD, MOST_BYTES_AHEAD = 8, 64 << 20


def once(job: Callable[[], Result]) -> Callable[[], Result]:
    """Like `functools.cache`, but a second thread waits for the first one's result."""
    lock = _thread.allocate_lock()
    results: list[Result] = []

    def result() -> Result:
        with lock:
            if not results:
                results.append(job())
        return results[0]

    return result


class Background(Generic[Result]):
    """A job that may start in another thread. If it fails there, `result` runs it again."""

    def __init__(self, job: Callable[[], Result], size: int) -> None:
        self.job = once(job)
        self.running = start_thread(_attempt, self.job) if size >= WORTH_A_THREAD else None

    def wait(self) -> None:
        if self.running:
            with self.running:
                pass

    def result(self) -> Result:
        self.wait()
        return self.job()


def _attempt(job: Callable[[], object]) -> None:
    try:
        job()
    except Exception:
        return


def read_ahead(pending: deque[Entry]) -> Iterator[tuple[Entry, Buffer]]:
    """Each entry and its code, in order, while the next few are decompressed.

    It empties `pending`, since letting go of a bundle's last entry frees its decompressed bytes.
    """
    started: deque[tuple[Entry, Background[Buffer]]] = deque()
    ahead = 0
    try:
        while pending or started:
            while pending and len(started) < MOST_ENTRIES_AHEAD and ahead < MOST_BYTES_AHEAD:
                entry = pending.popleft()
                started.append(
                    (entry, Background(entry.read, entry.size * bool(entry.compression)))
                )
                ahead += entry.size
            entry, reading = started.popleft()
            ahead -= entry.size
            yield entry, reading.result()
    finally:
        for _, reading in started:
            reading.wait()
