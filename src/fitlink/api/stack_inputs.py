"""The stack of a linked file, or of objects, which are linked in memory first.

The command comes straight here, because importing `plan` is slow and most programs have none.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fitlink.diagnostics import LinkError, error
from fitlink.elf import constants as elf
from fitlink.elf.image import Image
from fitlink.elf.layouts import MAGIC
from fitlink.files import load_named
from fitlink.stack.analysis import Analysis
from fitlink.stack.collector import without_collection
from fitlink.stack.program import Executable
from fitlink.stack.report import StackReport

if TYPE_CHECKING:
    from fitlink.parameters import Buffer, Path
    from fitlink.plan import Plan

LINK_OPTIONS = ("--no-stack-check", "--no-demangle", "--error-limit=0")
# No load from an undefined symbol needs it to be more aligned than this.
SPACING = 16


@without_collection()
def measure_files(
    inputs: Sequence[Path | Buffer],
    names: list[str],
    plan: Plan | None,
    script: Path | Buffer | None,
) -> StackReport:
    if image := as_linked(inputs):
        if len(inputs) > 1 or script is not None:
            message = "this file is already linked, so it takes no other file and no script"
            raise error("bad-option", message, place=image.name)
        program = Executable(image)
    elif script is not None:
        program = Executable(link_in_memory(inputs, [], script, plan))
    else:
        program = link_part(inputs, names)
        names = names or global_functions(program.image)
    return Analysis(program, plan, names).report()


def as_linked(inputs: Sequence[Path | Buffer]) -> Image | None:
    """The first of the files, if it is linked."""
    for file in inputs[:1]:
        data, name = load_named(file, "the program")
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
