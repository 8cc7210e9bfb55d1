"""Objects that a rule names in full, as in `startup.o(.vectors)`.

GNU ld links such a file when it reads the script, looking for it in the search path if it is not
on the command line. That decides where its sections come among those of a wildcard.
"""

from __future__ import annotations

import os

from fitlink.model.options import Input

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from fitlink.model.statements import Rule

OBJECT_SUFFIXES = (b".o", b".obj")


def add_named_files(
    items: list[Input], rules: dict[bytes, list[Rule]], locate: Callable[[Input], bytes]
) -> list[Input]:
    """Turn each "mentioned" item into its file, and link no such file twice.

    A name that is not a file may be an archive member's. An archive, such as the `libc.a` that
    STM32Cube's scripts name, is searched only where the command line has it.
    """
    given = {item.name: item for item in items if item.kind == "file"}
    chosen: dict[Input, Input] = {}
    for item in items:
        if item.kind != "mentioned" or not item.name.endswith(OBJECT_SUFFIXES):
            continue
        if item.name in given:
            chosen[item] = given[item.name]
        elif os.path.isfile(path := locate(item)):
            chosen[item] = Input("file", path, item.mode)
    if any(item.name not in given for item in chosen):
        by_identity = {os.path.realpath(name): item for name, item in given.items()}
        for item, file in chosen.items():
            chosen[item] = file = by_identity.setdefault(os.path.realpath(file.name), file)
            for rule in rules[item.name]:
                rule.file = file.name.replace(b"[", b"[[]")
    linked = (chosen.get(item, item) for item in items)
    return [item for item in dict.fromkeys(linked) if item.kind != "mentioned"]
