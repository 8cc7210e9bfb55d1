"""Objects that a rule names in full, as in `startup.o(.vectors)`.

GNU ld links such a file when it reads the script, looking for it in the search path if it is not
on the command line. That decides where its sections come among those of a wildcard.
"""

import os

from fitlink.diagnostics import Diagnostic, LinkError, show
from fitlink.files import is_file
from fitlink.model.options import Input
from fitlink.model.statements import Rule
from fitlink.passes.inputs.search_paths import Finder

# An archive, such as the `libc.a` of STM32Cube's scripts, is searched only where it is an input.
ARCHIVE_SUFFIX = b".a"


def add_named_files(
    items: list[Input], rules: dict[bytes, list[Rule]], found: dict[bytes, Input], finder: Finder
) -> list[Input]:
    """Turn each "mentioned" item into its file, and link no such file twice.

    `found` holds the files of INPUT and GROUP, under the names that their scripts use.
    """
    given = {item.name: item for item in items if item.kind == "file"}
    paths = {item: item.name for item in given.values()}
    paths |= {item: finder.path_of(item) for item in found.values() if item.kind == "named"}
    by_identity: dict[bytes, Input] = {}
    chosen: dict[Input, Input] = {}
    for item in items:
        if item.kind != "mentioned" or item.name.endswith(ARCHIVE_SUFFIX):
            continue
        file = given.get(item.name) or found.get(item.name)
        if not file and (path := _existing(item, finder)):
            by_identity = by_identity or {_identity(paths[each], finder): each for each in paths}
            file = by_identity.setdefault(_identity(path, finder), Input("file", path, item.mode))
        if file:
            chosen[item] = file
            for rule in rules[item.name]:
                rule.file = paths.get(file, file.name).replace(b"[", b"[[]")
    linked = (chosen.get(item, item) for item in items)
    return [item for item in dict.fromkeys(linked) if item.kind != "mentioned"]


def check_named_files(rules: dict[bytes, list[Rule]], finder: Finder) -> None:
    """A rule for a file that has moved would lose its sections, such as a vector table.

    As in lld, the name may also be that of an archive member that is linked.
    """
    known = {*finder.sources}
    for file in finder.graph.files:
        known.update((file.path, file.member))
    problems = []
    for name, (rule, *_) in rules.items():
        if name in known or rule.file != name:
            continue
        item = Input("named", name, finder.options.mode)
        if name.endswith(ARCHIVE_SUFFIX) and _existing(item, finder):
            continue
        base = os.path.basename(name)
        notes = [
            f"{show(path)} is linked; write *{show(base)} to match it in any folder"
            for path in sorted(known)
            if os.path.basename(path) == base
        ]
        message = f"cannot find {show(name)}, which this rule names"
        problems.append(Diagnostic("cannot-read", message, place=rule.place, notes=notes[:1]))
    if problems:
        raise LinkError(*problems)


def _existing(item: Input, finder: Finder) -> bytes | None:
    path = finder.path_of(item)
    return path if is_file(finder.located(path)) else None


def _identity(path: bytes, finder: Finder) -> bytes:
    return os.path.realpath(finder.located(path))
