"""`fitlink.measure_stack`."""

from __future__ import annotations

import os
from collections.abc import Iterable

from fitlink.api.stack_inputs import measure_files
from fitlink.parameters import Buffer, Path, checked
from fitlink.plan import PlanSource, load_plan
from fitlink.stack.report import StackReport


@checked
def measure_stack(
    files: Path | Buffer | Iterable[Path | Buffer],
    *,
    entries: str | Iterable[str] = (),
    plan: PlanSource | None = None,
    script: Path | Buffer | None = None,
) -> StackReport:
    """Bound the stack of a linked ELF file, or of objects and archives. Raises `LinkError`.

        print(fitlink.measure_stack("app.elf").total)

    A file is a path or its bytes. `entries` names further functions to bound, such as the tasks of
    an RTOS. With a linker `script`, the objects must make a whole program. Without one they may
    leave symbols undefined, and with no `entries` each global function is bounded.
    """
    if isinstance(files, str | bytes | bytearray | memoryview | os.PathLike):
        files = [files]
    names = [entries] if isinstance(entries, str) else list(entries)
    return measure_files(list(files), names, None if plan is None else load_plan(plan), script)
