"""What a kernel's file says. `docs/tasks.md` describes the keys."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from fitlink.elf.image import Image
from fitlink.stack.facts import read_tables
from fitlink.stack.hints import Any, NamedTuple
from fitlink.stack.tasks import find_kernel_file


class Creator(NamedTuple):
    """A function that makes a task. Its arguments are counted from 1, and 0 is none."""

    function: int
    size: int = 0
    in_words: bool = False


class Array(NamedTuple):
    """A variable array of words. Its length may follow from an argument of its only caller."""

    number: int = 1  # How many such arrays the function has.
    caller: str = ""
    size: int = 0  # Which argument is the size of a buffer, counted from 1.
    bytes_per_word: int = 1
    words_per_address_bit: int = 0
    more_words: int = 0


EMPTY: Mapping[str, Any] = MappingProxyType({})


class Kernel(NamedTuple):
    name: str = ""
    creators: Mapping[str, Creator] = EMPTY
    records: Mapping[str, Creator] = EMPTY  # Variables that describe a task. It counts their words.
    own_tasks: Mapping[str, str] = EMPTY  # With the array that is the stack.
    wrapper: str = ""  # Where each task really starts. It calls the task through a pointer.
    starters: Sequence[str] = ()  # These move to the first task's stack, and call the wrapper.
    # As in a plan's `[stack.calls]`. The wrapper's list leaves out the tasks.
    calls: Mapping[str, Sequence[str]] = EMPTY
    on_return: str = ""  # Where a task's function returns to, if it has no wrapper.
    preemption: str = ""  # What runs on a task's stack once an interrupt has ended.
    switches: Sequence[str] = ()  # These move to another stack, and count as if they stayed.
    fatal: Sequence[str] = ()  # Functions that the program does not survive.
    main_stack: str = ""  # The array that start-up code moves the main stack to.
    saves_context_elsewhere: bool = False  # On a Cortex-M, which has only its own frame to push.
    kept: int = 0  # The most that the kernel takes from the top of a stack.
    kept_on_cortex_m: int = 0  # The same, if it is less there.
    keeps_thread_locals: bool = False
    arrays: Mapping[str, Array] = EMPTY  # By the function that has each.
    assumptions: Sequence[str] = ()


def find_kernel(image: Image) -> Kernel:
    """A program with no known kernel gets one that adds nothing."""
    path = find_kernel_file(image)
    if path is None:
        return Kernel()
    table = read_tables(path)
    for key in ("creators", "records"):
        table[key] = {name: Creator(**row) for name, row in table.get(key, {}).items()}
    table["arrays"] = {name: Array(**row) for name, row in table.get("arrays", {}).items()}
    return Kernel(**table)
