"""The map file and the table of --print-memory-usage, laid out as GNU ld's are.

Many tools read both, and most go by columns and headings, so those are kept exactly.
"""

from __future__ import annotations

from fitlink.model.statements import DOT, Assignment, Data, OutputSection, Rule
from fitlink.reports.listings.map_lines import INDENT, MapLines
from fitlink.reports.listings.references import extracted_members
from fitlink.reports.model import LINKER
from fitlink.script.render import render_expression, render_rule

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from fitlink.passes.inputs.loaded import Inputs
    from fitlink.reports.listings.text_buffer import TextBuffer
    from fitlink.reports.model import Report
    from fitlink.reports.readers.from_link import LinkReport

DATA_KEYWORDS = {1: b"BYTE", 2: b"SHORT", 4: b"LONG", 8: b"QUAD"}
MEMBER_WIDTH = 30


def memory_usage(report: Report) -> list[str]:
    lines = ["Memory region         Used Size  Region Size  %age Used"]
    for memory in report.regions:
        if memory.length is not None:
            share = f"    {100 * memory.used / memory.length:6.2f}%" if memory.length else ""
            lines.append(
                f"{memory.name:>16}: {_amount(memory.used)}{_amount(memory.length)}{share}"
            )
    return lines


def _amount(size: int) -> str:
    for unit, shift in (("GB", 30), ("MB", 20), ("KB", 10)):
        if size and not size % (1 << shift):
            return f"{size >> shift:10} {unit}"
    return f" {size:10} B"


def write_map(
    inputs: Inputs,
    link_report: LinkReport | None,
    spell: Callable[[int], bytes],
    text: TextBuffer,
) -> None:
    """A link that failed before its layout has no `link_report`, and lists only the members."""
    text.add(_members(inputs))
    if link_report:
        MapWriter(inputs, link_report, spell, text).write()


def _members(inputs: Inputs) -> bytes:
    lines = []
    for member, wanted_by, symbol in extracted_members(inputs):
        fits = len(member) < MEMBER_WIDTH - 1
        head = member.ljust(MEMBER_WIDTH) if fits else member + b"\n" + b" " * MEMBER_WIDTH
        reason = b"%s (%s)" % (wanted_by, symbol or b"--whole-archive")
        lines.append(head + reason.lstrip() + b"\n")
    heading = b"Archive member included to satisfy reference by file (symbol)\n\n"
    return heading + b"".join(lines) if lines else b""


class MapWriter:
    def __init__(
        self,
        inputs: Inputs,
        link_report: LinkReport,
        spell: Callable[[int], bytes],
        text: TextBuffer,
    ) -> None:
        self.inputs, self.text = inputs, text
        self.link_report = link_report
        self.target = link_report.layout.target
        labels = [LINKER, *(file.label for file in inputs.graph.files[1:])]
        self.lines = MapLines(text, self.target.word_size, labels, spell)

    def write(self) -> None:
        if discarded := self.link_report.gatherer.discarded():
            self._line(b"\nDiscarded input sections\n")
            self.lines.list_inputs(discarded, range(len(discarded)))
        self._regions()
        self._line(b"\nLinker script and memory map\n")
        loaded = {file.path for file in self.inputs.graph.files[1:]} | set(self.inputs.archives)
        for path in self.inputs.finder.sources:
            if path in loaded:
                self._line(b"LOAD " + path)

        statements = self.link_report.layout.script.statements
        last = max((i for i, each in enumerate(statements) if _is_scripted(each)), default=-1)
        for position, statement in enumerate(statements):
            if isinstance(statement, OutputSection):
                if statement.present or not statement.orphan:
                    self._section(statement)
            elif isinstance(statement, Assignment):
                self._assignment(statement)
            if position == last:
                self._output()

    def _line(self, text: bytes) -> None:
        self.text.add(text + b"\n")

    def _output(self) -> None:
        """Readers stop here, so it follows all that is loaded."""
        name = self.target.cpu.format.encode()
        self._line(b"OUTPUT(%s %s)" % (self.inputs.options.output or b"a.out", name))

    def _regions(self) -> None:
        address = self.lines.address
        self._line(b"\nMemory Configuration\n")
        self._line(b"Name             Origin             Length             Attributes")
        for region in self.link_report.regions.values():
            columns = region.name.encode(), address(region.origin), address(region.length)
            self._line((b"%-16s %-18s %-18s " % columns + region.attributes.encode()).rstrip())
        self._line(b"*default*        %-18s %s" % (address(0), address((1 << 64) - 1)))

    def _section(self, section: OutputSection) -> None:
        lines = self.lines
        self._line(b"")
        if section.present:
            moved = section.load_address != section.address
            rest = b" load address " + lines.address(section.load_address) if moved else b""
            lines.entry(section.name, section.address, section.size, rest)
        else:
            self._line(section.name)
        lines.start_section(self.link_report.symbols, section.number - 1, section.address)
        for command in section.commands:
            if isinstance(command, Rule):
                if command.selectors and not section.orphan:
                    self._line(b" " + render_rule(command).encode())
                if section.present:
                    lines.list_inputs(self.link_report.inputs, self.link_report.placed[command])
            elif isinstance(command, Data):
                rest = b" %s %#x" % (DATA_KEYWORDS[command.size], command.result)
                if not isinstance(command.value, int):
                    rest += b" " + render_expression(command.value).encode()
                lines.data(command.address, command.size, rest)
            elif isinstance(command, Assignment):
                self._assignment(command)
                if command.name == DOT and section.present:
                    lines.fill(command.result)

    def _assignment(self, assignment: Assignment) -> None:
        text = b"%s = %s" % (assignment.name, render_expression(assignment.value).encode())
        value = self.lines.address(assignment.result) if assignment.active else b"[!provide]"
        text = b"PROVIDE (%s)" % text if assignment.provide else text
        self._line(INDENT + value.ljust(18) + INDENT + text)


def _is_scripted(statement: object) -> bool:
    return not isinstance(statement, OutputSection) or statement.allocated or not statement.orphan
