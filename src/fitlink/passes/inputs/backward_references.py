"""--warn-backrefs: the references that GNU ld would leave undefined, having passed the archive."""

from fitlink.diagnostics import demangle, show, warning
from fitlink.model.graph import Graph
from fitlink.model.handles import SymbolHandle
from fitlink.model.outcome import Outcome
from fitlink.model.patterns import matches


def warn_backward(graph: Graph, first: int, outcome: Outcome) -> None:
    """The files from number `first` on were taken after every input had had its turn."""
    # LTO and trial links load the inputs more than once.
    said = {(each.place, each.message) for each in outcome.diagnostics}
    exclusions = outcome.options.backward_exclusions
    for file in graph.files[first:]:
        is_excluded = any(matches(glob, file.path) for glob in exclusions)
        if is_excluded or not 0 < file.extracted_by < first:
            continue
        name = SymbolHandle(graph, file.extracted_for).name
        found = warning(
            "backward-reference",
            f"{demangle(name)} is defined by {file}, which comes earlier on the command line",
            place=str(graph.files[file.extracted_by]),
            notes=["GNU ld needs a library after its users, or both in --start-group"],
            symbol=show(name),
        )
        if (found.place, found.message) not in said:
            outcome.add([found])
