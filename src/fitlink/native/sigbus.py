"""Catching SIGBUS, which a mapped file raises once it has been cut short. Only for a command.

Python's own handlers run between bytecodes, which the faulting instruction would never reach.
"""

import cython
from cython.cimports.fitlink.native.sigbus import SIGBUS, signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_handlers: "list[Callable[[], object]]" = []


def on_bus_error(handler: "Callable[[], object]") -> None:
    """Have the thread that faults call a function, which must end the process."""
    _handlers.append(handler)
    signal(SIGBUS, cython.cast(cython.p_void, _handle))


@cython.cfunc
@cython.with_gil
@cython.exceptval(check=False)
def _handle(number: cython.int) -> cython.void:
    _handlers[0]()
