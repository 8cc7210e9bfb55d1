"""A progress bar for the placement solver."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from fitlink.placement.budget import Progress

QUIET_SECONDS = 0.7


@contextmanager
def progress_bar() -> Iterator[Progress | None]:
    """On a terminal, show how much of the effort is spent, once the search has run for a while."""
    started = time.monotonic()
    with ExitStack() as cleanup:

        @cache
        def bar() -> Progress:
            from rich import console, progress

            shown = progress.Progress(console=console.Console(stderr=True), transient=True)
            task = cleanup.enter_context(shown).add_task("Searching", total=1)
            return lambda spent: shown.update(task, completed=spent)

        def report(spent: float) -> None:
            if time.monotonic() - started > QUIET_SECONDS:
                bar()(spent)

        yield report if sys.stderr.isatty() else None
