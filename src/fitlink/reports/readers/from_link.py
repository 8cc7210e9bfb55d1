"""The report of a link whose layout has settled, whether or not it fits."""

from __future__ import annotations

from fitlink.diagnostics import show
from fitlink.model.statements import DOT, Assignment, Data, Rule
from fitlink.passes.layout.check_regions import occupants
from fitlink.reports import item_kinds
from fitlink.reports.memories import ReportRegion, Section
from fitlink.reports.model import Owner, Report, kind_of_move
from fitlink.reports.readers.gather import Gatherer
from fitlink.script.render import render_expression

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model import statements
    from fitlink.model.statements import OutputSection
    from fitlink.passes.layout.addresses import Layout


class LinkReport:
    """A layout's inputs and symbols, and for the map, which of the input rows each rule placed."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.gatherer = Gatherer(layout.graph)
        self.inputs = self.gatherer.inputs
        self.placed: dict[Rule, range] = {}
        for output in layout.outputs:
            self._add_inputs(output)
        self.symbols = self.gatherer.symbols(layout.target.cpu.code_bit)
        self.regions = {region: describe_region(region) for region in layout.regions}

    def itemize(self, name: str) -> Report:
        layout, regions = self.layout, self.regions
        sections = [_section(output) for output in layout.outputs]
        for region, inside in occupants(layout.outputs, layout.regions).items():
            for occupant in inside:
                section = sections[occupant.section.number - 1]
                setattr(section, "load_region" if occupant.image else "region", regions[region])
        owners = [Owner(), *(Owner(file.path, file.member) for file in layout.graph.files[1:])]
        return Report(name, sections, [*regions.values()], owners, self.inputs, self.symbols)

    def _add_inputs(self, output: OutputSection) -> None:
        inputs, number = self.inputs, output.number - 1
        if output.has_mergeable:
            for rule in output.rules:
                self.gatherer.note_merges(rule.members)
        dot = output.address
        for command in output.commands:
            first = len(inputs)
            if isinstance(command, Rule):
                self.gatherer.add_inputs(command.members, number)
                self.placed[command] = range(first, len(inputs))
            elif isinstance(command, Data):
                inputs.append(number, command.address, command.size, b"", item_kinds.SCRIPT_DATA)
            elif isinstance(command, Assignment) and command.name == DOT and command.result > dot:
                move = render_expression(command.value).encode()
                inputs.append(number, dot, command.result - dot, move, kind_of_move(move))
            if len(inputs) > first:
                _, address, size, *_ = inputs[len(inputs) - 1]
                dot = address + size


def describe_region(region: statements.Region) -> ReportRegion:
    attributes = _letters(region.accepts) + f"!{_letters(region.rejects)}" * bool(region.rejects)
    return ReportRegion(show(region.name), region.origin, region.length, attributes)


def _letters(attributes: str) -> str:
    """As GNU ld spells them."""
    return "".join(letter for letter in "axrwl" if letter in attributes.replace("i", "l"))


def _section(output: OutputSection) -> Section:
    size, flags = (output.size, output.flags) if output.present else (0, 0)
    return Section(
        output.name, output.type, flags, output.address, output.load_address, size, output.alignment
    )
