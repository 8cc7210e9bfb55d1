"""Run `fitlink` commands one after another in a single process of Windows Python.

Wine takes a fifth of a second to start a process, and the tests run thousands of commands.
"""

import gc
import multiprocessing
import os
import sys
import tempfile
import threading
import traceback
from contextlib import chdir
from unittest import mock

from from_wine import Result

FREEZE = gc.freeze


def end_with_parent() -> None:
    """If the parent crashes, this process must not keep its pipes open."""

    def wait() -> None:
        multiprocessing.parent_process().join()
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def run(arguments: list[str], cwd: str, environment: dict[str, str]) -> Result:
    os.chdir(sys.prefix)  # The folder in which this process began may be gone.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        os.dup2(output.fileno(), 1)
        os.dup2(errors.fileno(), 2)
        with (
            open(1, "w", encoding="locale", closefd=False) as sys.stdout,
            open(2, "w", encoding="locale", closefd=False) as sys.stderr,
            chdir(cwd),
        ):
            _set_environment(environment)
            status = _main(arguments)
        # A command leaves its inputs mapped, and Windows lets nobody else change them meanwhile.
        gc.collect()
        FREEZE()
        output.seek(0)
        errors.seek(0)
        return status, output.read(), errors.read()


def _set_environment(wanted: dict[str, str]) -> None:
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted.items() - os.environ.items())


def _main(arguments: list[str]) -> int:
    from fitlink.cli import ld, main

    sys.argv = ["fitlink", *arguments]
    try:
        with mock.patch.object(ld, "exit_now", sys.exit), mock.patch.object(gc, "freeze", tuple):
            return main.main()
    except SystemExit as ending:
        return ending.code
    except Exception:
        traceback.print_exc()
        return 1
