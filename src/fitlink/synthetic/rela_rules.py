"""Placing dynamic relocations by a script's rules for .rela.data, .rela.got and the like.

To GNU ld, those that apply to a section NAME are an input section .rela.NAME, and scripts are
written so. Here they are one table, whose rows are divided among parts: one for each run of
adjacent rules. A row that no such rule takes goes where .rela.dyn does, or else to the last part.
"""

from itertools import pairwise

import cython
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.model.patterns import glob_matches
from cython.cimports.fitlink.native.bytes import copy_bytes, span_of
from cython.cimports.fitlink.native.types import Index, Span, u64

from fitlink.diagnostics import error, show
from fitlink.model.handles import SectionHandle, add_section
from fitlink.model.statements import DISCARD, OutputSection, Rule
from fitlink.synthetic.dynamic_relocations import DynamicRelocationTables
from fitlink.synthetic.sections import SyntheticSections

NAMES = {b".dynbss": b".bss"}  # GNU ld puts copy relocations in .rela.bss.


class RelaParts:
    """Once there are parts, the whole table is in no output section, and only spans them."""

    def __init__(
        self,
        graph: Graph,
        dynamic_relocations: DynamicRelocationTables,
        tables: SyntheticSections,
        outputs: list[OutputSection],
    ) -> None:
        self.graph, self.tables, self.outputs = graph, tables, outputs
        self.dynamic_relocations = dynamic_relocations
        self.runs: list[tuple[OutputSection, Rule]] = []  # With the first rule of each.
        self.globs: list[tuple[bytes, int]] = []  # In the order that they match, with their runs.
        self.run_of: dict[int, int] = {}  # By the id of the relocated section.
        self.parts: dict[int, SectionHandle] = {}  # By run.
        for output in outputs:
            if output.name != DISCARD and output.place:
                self._find_runs(output)

    def _find_runs(self, output: OutputSection) -> None:
        follows_rule = False
        for rule in output.commands:
            if isinstance(rule, Rule):
                if not follows_rule:
                    self.runs.append((output, rule))
                for selector in rule.selectors:
                    if rule.file == b"*" and _may_match(selector.glob):
                        self.globs.append((selector.glob, len(self.runs) - 1))
            follows_rule = isinstance(rule, Rule)

    def measure(self) -> None:
        """Size the parts. The whole table has just been sized."""
        if not self.globs:
            return
        whole = self.tables.dynamic_relocations
        counts: dict[int, int] = {}
        for number in self.dynamic_relocations.relocated_sections():
            counts[number] = counts.get(number, 0) + 1
        names = {number: SectionHandle(self.graph, number).name for number in counts}
        prefix = whole.name.removesuffix(b".dyn")
        runs = {name: self._run_for(prefix + NAMES.get(name, name)) for name in set(names.values())}
        used, usual = set(runs.values()) - {-1}, self._run_for(whole.name)
        if used <= {usual} and not self.parts:
            return
        rest = usual if usual >= 0 else max(used)
        self.run_of = {n: runs[name] if runs[name] >= 0 else rest for n, name in names.items()}
        row_size = whole.size // sum(counts.values())
        sizes = dict.fromkeys(self.parts, 0)
        for number, run in self.run_of.items():
            sizes[run] = sizes.get(run, 0) + counts[number] * row_size
        self._withdraw(whole)
        for run, size in sorted(sizes.items()):
            if run not in self.parts:
                output, rule = self.runs[run]
                part = self.parts[run] = add_section(
                    self.graph, whole.name, whole.type, whole.flags, whole.alignment, row_size
                )
                part.output = output.number
                rule.members.append(part.id)
            self.parts[run].reserve(size)

    def _run_for(self, name: bytes) -> int:
        text: Span = span_of(name)
        for glob, run in self.globs:
            pattern: Span = span_of(glob)
            if glob_matches(pattern.data, pattern.size, text.data, text.size):
                return run
        return -1

    def _withdraw(self, whole: SectionHandle) -> None:
        if whole.output:
            for rule in self.outputs[whole.output - 1].rules:
                rule.members.replace([each for each in rule.members.to_list() if each != whole.id])
        whole.output = 0
        whole.mark(kinds.LIVE)

    def finish(self) -> int:
        """Copy the finished table's rows to the parts, and return the number of parts."""
        parts = sorted([each for each in self.parts.values() if each.size], key=_address_of)
        if not parts:
            return 0
        if self.tables.dynamic.live:
            self._check_adjacent(parts)
        self.tables.dynamic_relocations.address = parts[0].address
        graph: Graph = self.graph
        for part in parts:
            graph.fill_section(part.id, part.size)
        whole = graph.sections + cython.cast(Index, self.tables.dynamic_relocations.id)
        filled = dict.fromkeys(self.parts, 0)
        row = whole.data
        for number in self.dynamic_relocations.relocated_sections():
            run = self.run_of[number]
            offset: u64 = filled[run]
            place = graph.sections[cython.cast(Index, self.parts[run].id)].data + offset
            copy_bytes(place, row, whole.entry_size)
            filled[run], row = offset + whole.entry_size, row + whole.entry_size
        return len(parts)

    def _check_adjacent(self, parts: list[SectionHandle]) -> None:
        for before, after in pairwise(parts):
            if before.address + before.size != after.address:
                first, second = self.outputs[before.output - 1], self.outputs[after.output - 1]
                message = (
                    f"the dynamic relocations in {show(first.name)} and {show(second.name)} "
                    "are not adjacent, and DT_RELA describes one table"
                )
                raise error("script", message, place=second.place)


def _may_match(glob: bytes) -> bool:
    """Only a rule that speaks of relocations takes them, so `*(*.data)` does not."""
    return glob.startswith(b".rel")


def _address_of(section: SectionHandle) -> int:
    return section.address
