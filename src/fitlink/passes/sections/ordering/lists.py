"""The files of --symbol-ordering-file and --call-graph-ordering-file, in lld's formats."""

from __future__ import annotations

from fitlink.diagnostics import error, show, warning
from fitlink.passes.sections.ordering.lookup import sections_named

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.diagnostics import Diagnostic
    from fitlink.passes.inputs.loaded import Inputs

MOST_SHOWN = 5
HEAVIEST = (1 << 64) - 1


class Lists:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.warnings: list[Diagnostic] = []

    def sections(self, path: bytes) -> list[int]:
        """The sections of a file that has a symbol on each line."""
        found = self._find([line for _, line in self._lines(path)], path)
        return [section for sections in found.values() for section in sections]

    def calls(self, path: bytes) -> list[tuple[int, int, int]]:
        """The caller, the callee and the count from each line."""
        rows = []
        for number, line in self._lines(path):
            words = line.split()
            if len(words) != 3 or not words[2].isdigit() or len(words[2]) > len(str(HEAVIEST)):
                message = "expected a caller, a callee and a count"
                raise error("bad-option", message, place=f"{show(path)}:{number}")
            rows.append(words)
        found = self._find([name for row in rows for name in row[:2]], path)
        return [
            (found[caller][0], found[callee][0], min(int(count), HEAVIEST))
            for caller, callee, count in rows
            if found[caller] and found[callee]
        ]

    def _lines(self, path: bytes) -> list[tuple[int, bytes]]:
        lines = enumerate(map(bytes.strip, self.inputs.finder.read_list(path).splitlines()), 1)
        return [(number, line) for number, line in lines if line and not line.startswith(b"#")]

    def _find(self, names: list[bytes], path: bytes) -> dict[bytes, list[int]]:
        found = sections_named(self.inputs.graph, names)
        if missing := [name for name, sections in found.items() if not sections]:
            message = f"{len(missing)} of its {len(found)} symbols are in no section of the output"
            notes = [show(name) for name in missing[:MOST_SHOWN]]
            self.warnings.append(warning("symbol-order", message, place=show(path), notes=notes))
        return found
