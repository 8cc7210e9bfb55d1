"""Catching SIGBUS, which a mapped file raises once it has been cut short. Only for a command.

Python's own handlers run between bytecodes, which the faulting instruction would never reach.
"""

import cython
from cython.cimports.fitlink.native.sigbus import SIGBUS, signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_last_words: "list[Callable[[], object]]" = []


def on_bus_error(last_words: "Callable[[], object]") -> None:
    """Have the thread that faults call a function, which must end the process."""
    _last_words.append(last_words)
    signal(SIGBUS, cython.cast(cython.p_void, _handle))


@cython.cfunc
@cython.with_gil
@cython.exceptval(check=False)
def _handle(number: cython.int) -> cython.void:
    _last_words[0]()
