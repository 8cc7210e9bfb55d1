"""The stack of a linked file, or of objects, which are linked in memory first."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from fitlink.diagnostics import LinkError, error
from fitlink.elf import constants as elf
from fitlink.elf.image import Image
from fitlink.elf.layouts import MAGIC
from fitlink.files import load_file, show_path
from fitlink.parameters import Buffer, Path, checked
from fitlink.plan import Plan, PlanSource, load_plan
from fitlink.stack.analysis import Analysis
from fitlink.stack.collector import without_collection
from fitlink.stack.program import Executable
from fitlink.stack.report import StackReport

LINK_OPTIONS = ("--no-stack-check", "--no-demangle", "--error-limit=0")
# No load from an undefined symbol needs it to be more aligned than this.
SPACING = 16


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
    inputs = list(files)
    names = [entries] if isinstance(entries, str) else list(entries)
    facts = Plan() if plan is None else load_plan(plan)
    if image := as_linked(inputs):
        if len(inputs) > 1 or script is not None:
            message = "this file is already linked, so it takes no other file and no script"
            raise error("bad-option", message, place=image.name)
        program = Executable(image)
    elif script is not None:
        program = Executable(link_in_memory(inputs, [], script, None if plan is None else facts))
    else:
        program = link_part(inputs, names)
        names = names or global_functions(program.image)
    with without_collection():
        return Analysis(program, facts, names).report()


def as_linked(inputs: Sequence[Path | Buffer]) -> Image | None:
    """The first of the files, if it is linked."""
    for file in inputs[:1]:
        if isinstance(file, str | os.PathLike):
            data, name = load_file(file), show_path(file)
        else:
            data, name = memoryview(file), "the program"
        if data[:4] == MAGIC and (image := Image(data, name)).type != elf.ET_REL:
            return image
    return None


def link_in_memory(
    inputs: Sequence[Path | Buffer],
    args: list[str],
    script: Path | Buffer | None = None,
    plan: Plan | None = None,
) -> Image:
    from fitlink.api.linking import link

    linked = link(inputs, args=[*LINK_OPTIONS, *args], script=script, plan=plan)
    return Image(linked.image, "the program")


def link_part(inputs: Sequence[Path | Buffer], entries: list[str]) -> Executable:
    """Each undefined symbol gets an address of its own, so that a call to it is not lost."""
    args = ["--entry=0", *(f"--undefined={name}" for name in entries)]
    try:
        return Executable(link_in_memory(inputs, args))
    except LinkError as failure:
        missing = (each for each in failure.diagnostics if each.code == "undefined-symbol")
        undefined = [str(each.facts["symbol"]) for each in missing]
        if not undefined:
            raise
    for number, name in enumerate(undefined, 1):
        args.append(f'--defsym="{name}" = ALIGN(ABSOLUTE(_end), {SPACING}) + {number * SPACING}')
    return Executable(link_in_memory(inputs, args), undefined)


def global_functions(image: Image) -> list[str]:
    functions = (each for each in image.symbols if each.type == elf.STT_FUNC and each.section)
    return [os.fsdecode(each.name) for each in functions if each.binding != elf.STB_LOCAL]
