"""Writing a long run of a file in whole aligned blocks, for which the page cache uses large pages.

The kernel lets one thread at a time write to a file, so a second reads its next block meanwhile.
That beats `copy_file_range`, unless the bytes keep their offset.
"""

from __future__ import annotations

from fitlink.native import host
from fitlink.native.threads import start_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

BLOCK = 1 << 20  # It stays in the cache of the CPU.
FEWEST_FOR_A_THREAD = 4


def write_blocks(descriptor: int, span: range, fill: Callable[[memoryview, int], None]) -> None:
    """`fill` gets a block and its offset in the file. Two threads may call it at once."""
    starts = range(span.start - span.start % BLOCK, span.stop, BLOCK)
    pending = list(reversed(starts))  # Without the GIL, two threads cannot share an iterator.
    failures: list[BaseException] = []

    def take() -> int | None:
        try:
            return pending.pop()
        except IndexError:
            return None

    def work(_: None = None) -> None:
        try:
            # It starts on a page. AMD's CPUs copy at half speed to 16 bytes past one, where
            # `malloc` would put it.
            buffer = host.zeros(BLOCK)
            while not failures and (start := take()) is not None:
                offset = max(start, span.start)
                block = buffer[: min(start + BLOCK, span.stop) - offset]
                fill(block, offset)
                while block:
                    written = host.write_at(descriptor, block, offset)
                    block, offset = block[written:], offset + written
        except BaseException as failure:
            failures.append(failure)

    helper = start_thread(work, None) if len(starts) >= FEWEST_FOR_A_THREAD else None

    def wait() -> None:
        if helper:
            with helper:
                pass

    try:
        work()
        wait()
    finally:
        wait()  # If a signal cut the first wait short, the helper still uses the descriptor.
    if failures:
        raise failures.pop(0)
