"""The libraries that objects name in .deplibs, from clang's `#pragma comment(lib, "NAME")`.

Looking for that section while loading would slow every link. So it is noticed with the other
sections, and the link starts again with those libraries at the end of its command line.
"""

from __future__ import annotations

from fitlink.diagnostics import damaged_elf, show, warning
from fitlink.model.files import LibrariesFound
from fitlink.model.options import Input
from fitlink.passes.inputs.search_paths import library_names
from fitlink.passes.objects.parse import stored_contents

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.diagnostics import Diagnostic
    from fitlink.model.files import InputFile
    from fitlink.model.graph import Graph
    from fitlink.passes.inputs.loaded import Inputs
    from fitlink.passes.inputs.search_paths import Finder


def add_dependent_libraries(inputs: Inputs, sections: list[tuple[int, int]]) -> list[Diagnostic]:
    """Raise `LibrariesFound` if any is new. A missing one is no error, as GNU ld reads none."""
    finder, options = inputs.finder, inputs.finder.options
    mode = options.mode.changed(whole_archive=False, binary=False)
    given = {(item.kind, item.name) for item in options.inputs}
    added, warnings = [], []
    for name, file in _names(inputs.graph, sections).items():
        if ("library", name) in given:
            continue
        item = _find(finder, Input("library", name, mode))
        if item is None:
            message = f"cannot find the library {show(name)}, which this object names"
            notes = ["-L adds a folder to search; --no-dependent-libraries looks for none"]
            warnings.append(warning("dependent-library", message, place=str(file), notes=notes))
        elif (item.kind, item.name) not in given:
            added.append(item)
    if added:
        options.inputs += added
        raise LibrariesFound
    return warnings


def _names(graph: Graph, sections: list[tuple[int, int]]) -> dict[bytes, InputFile]:
    """Each name, and the first object that has it."""
    names: dict[bytes, InputFile] = {}
    for number, index in sections:
        file = graph.files[number]
        *strings, rest = stored_contents(graph, number, index).split(b"\0")
        if rest:
            raise damaged_elf(file, "the name of a library in .deplibs does not end in a zero")
        for name in filter(None, strings):
            names.setdefault(name, file)
    return names


def _find(finder: Finder, library: Input) -> Input | None:
    """As in lld, a name is tried as that of -l, as a file in the search path, and as a path."""
    exact = Input("library", b":" + library.name, library.mode)
    for item in [exact] if library.name.startswith(b":") else [library, exact]:
        if next(finder.candidates(library_names(item)), None):
            return item
    return Input("file", library.name, library.mode) if finder.exists(library.name) else None
