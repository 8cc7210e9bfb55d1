"""What a kernel's file says. `docs/tasks.md` describes the keys."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fitlink.elf.image import Image
from fitlink.stack.tasks import find_kernel_file


class Creator(NamedTuple):
    """A function that makes a task. Its arguments are counted from 1, and 0 is none."""

    function: int
    size: int = 0
    in_words: bool = False


@dataclass(frozen=True, kw_only=True)
class Kernel:
    name: str = ""
    creators: Mapping[str, Creator] = field(default_factory=dict)
    own_tasks: Mapping[str, str] = field(default_factory=dict)  # With the array that is the stack.
    wrapper: str = ""  # Where each task really starts. It calls the task through a pointer.
    # As in a plan's `[stack.calls]`. The wrapper's list leaves out the tasks.
    calls: Mapping[str, Sequence[str]] = field(default_factory=dict)
    on_return: str = ""  # Where a task's function returns to, if it has no wrapper.
    preemption: str = ""  # What runs on a task's stack once an interrupt has ended.
    switches: Sequence[str] = ()  # These move to another stack, and count as if they stayed.
    fatal: Sequence[str] = ()  # Functions that the program does not survive.
    kept: int = 0  # The most that the kernel takes from the top of a stack.
    keeps_thread_locals: bool = False
    assumptions: Sequence[str] = ()


def find_kernel(image: Image) -> Kernel:
    """A program with no known kernel gets one that adds nothing."""
    path = find_kernel_file(image)
    if path is None:
        return Kernel()
    table = tomllib.loads(Path(path).read_text(encoding="utf-8"))
    creators = {name: Creator(**row) for name, row in table.pop("creators").items()}
    return Kernel(creators=creators, **table)
