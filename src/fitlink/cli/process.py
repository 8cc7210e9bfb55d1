"""What every command does to its process: signals, closed streams, errors and the exit status."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` would import `enum`.
import sys

from fitlink import files
from fitlink.diagnostics import Diagnostic, LinkError, error
from fitlink.native.host import (
    ENDING_SIGNALS,
    NULL_DEVICE,
    builtin_os,
    lost_reader,
    prepare_streams,
)
from fitlink.native.host.system import exit_now, on_bus_error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

SIGNAL_STATUS = 128  # Shells add the signal's number to this.
SIGPIPE = 13
COLORS = {"error": 31, "warning": 35}  # A terminal's red and magenta.

_received: list[int] = []


def run_command(command: Callable[[], int], abandon: Callable[[], None] = lambda: None) -> int:
    """Return a command's exit status. If a mapped input is cut short, `abandon` is called."""
    _guard_closed_streams()
    prepare_streams()
    on_bus_error(lambda: _end_on_bus_error(abandon))
    files.catches_bus_errors = True
    try:
        for number in ENDING_SIGNALS:  # Each becomes an exception, so that no draft is left.
            if _signal.getsignal(number) != _signal.SIG_IGN:
                _signal.signal(number, _interrupt)
        return _run_and_flush(command)
    except KeyboardInterrupt:
        # The interpreter's own exit would flush the standard output, which may be what is stuck.
        exit_now(SIGNAL_STATUS + (_received or [_signal.SIGINT])[0])
    finally:
        _received.append(0)  # The work is done, so a late signal has nothing to interrupt.


def print_diagnostics(diagnostics: list[Diagnostic], *, is_colored: bool = False) -> None:
    for diagnostic in diagnostics:
        text, severity = str(diagnostic), diagnostic.severity
        if is_colored:
            text = f"\033[1;{COLORS[severity]}m{severity}\033[0m{text.removeprefix(severity)}"
        print(f"fitlink: {text}", file=sys.stderr)


def _run_and_flush(command: Callable[[], int]) -> int:
    try:
        try:
            return command()
        finally:
            if not _received:
                sys.stdout.flush()
    except LinkError as refusal:
        print_diagnostics(refusal.diagnostics)
        return 1
    except OSError as cause:  # Every file but the standard output reports its own failures.
        sys.stdout = None  # Or the interpreter would try to flush it again.
        if lost_reader(cause):
            return SIGNAL_STATUS + SIGPIPE
        print_diagnostics(files.failure("write", "the standard output", cause).diagnostics)
        return 1


def _interrupt(number: int, frame: object) -> None:
    """A second signal must not cut short the cleaning up that the first began."""
    _received.append(number)
    if len(_received) == 1:
        raise KeyboardInterrupt


def _guard_closed_streams() -> None:
    """Keep files from taking the number of a closed stream. Printing to it still fails."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if stream is None:
            builtin_os.set_inheritable(builtin_os.open(NULL_DEVICE, builtin_os.O_RDONLY), True)
    if sys.stdout is None:
        sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
    if sys.stderr is None:  # `print` would send its messages to the standard output.
        from io import StringIO

        sys.stderr = StringIO()


def _end_on_bus_error(abandon: Callable[[], None]) -> None:
    try:
        files.remove_drafts()
        abandon()
        message = "an input could not be read: it was cut short, or its disk failed"
        raise error("cannot-read", message)
    except LinkError as refusal:
        print_diagnostics(refusal.diagnostics)
    finally:
        exit_now(1)
