"""The techniques that edit code, in their order."""

from __future__ import annotations

from contextlib import closing
from importlib import import_module
from typing import TYPE_CHECKING

from fitlink.diagnostics import Diagnostic, show
from fitlink.model.handles import SectionHandle
from fitlink.shrink.code import flow
from fitlink.shrink.code.assembly import assemble
from fitlink.shrink.code.distances import share_literals, shorten_branches
from fitlink.shrink.code.liveness import find_limits
from fitlink.shrink.code.ordering import order_code
from fitlink.shrink.code.outlining import outline
from fitlink.shrink.code.program import Program
from fitlink.shrink.code.reading import read_program
from fitlink.shrink.code.sharing import assign_tokens
from fitlink.shrink.code.tails import merge_tails
from fitlink.shrink.dead_data import drop_unused
from fitlink.shrink.debug_info.correcting import correct_debug_info
from fitlink.shrink.debug_info.frames import describe_helpers
from fitlink.shrink.moves import Moves
from fitlink.stack.collector import without_collection

if TYPE_CHECKING:
    from fitlink.model.statements import OutputSection
    from fitlink.shrink.code.items import Item
    from fitlink.shrink.code.machine import Machine
    from fitlink.shrink.savings import Savings
    from fitlink.targets.base import Target


class Rewriter:
    def __init__(
        self, target: Target, outputs: list[OutputSection], chosen: list[str], savings: Savings
    ) -> None:
        self.target, self.outputs, self.savings = target, outputs, savings
        self.chosen = chosen

    def run(self, left: dict[int, str], wanted: set[int], drops_code: bool) -> list[Diagnostic]:
        """`left` says why some sections must not change. Those `wanted` are used by their names."""
        target = self.target
        machine = import_module(f"{__package__}.{target.cpu.decoder}").machine_for(target)
        if machine is None:
            self.savings.stopped(
                self.chosen[0], "the objects are not for a Cortex-M or a known RISC-V"
            )
            return []
        with without_collection(), closing(Program(target, machine, self.outputs)) as program:
            read_program(program, left)
            tables: dict[int, list[Item]] = {}
            roots = flow.follow_references(program, wanted, tables)
            roots += [] if drops_code else flow.all_entries(program)
            suspects = flow.remove_unreached(program, roots, tables, "align" in self.chosen)
            self.edit(program)
            warnings = self.write(program, machine)
            self.report_obstacles(program)
        if drops_code and suspects:
            saved = drop_unused(target.graph, self.outputs, suspects, {*wanted, *left})
            self.savings.saved("dead-code", saved)
        return warnings

    def edit(self, program: Program) -> None:
        chosen = self.chosen
        if "order" in chosen and self.target.short_call_reach:
            self.savings.saved("order", order_code(program, self.target))
        find_limits(program)
        assign_tokens(program)
        if "tails" in chosen:
            merge_tails(program)
        if "outline" in chosen or "springboards" in chosen:
            outline(program, "outline" in chosen, "springboards" in chosen)
        if "literals" in chosen:
            share_literals(program)
        shorten_branches(program, "branches" in chosen)

    def write(self, program: Program, machine: Machine) -> list[Diagnostic]:
        moves = Moves(self.target, machine.branch_bias)
        for technique, count in assemble(program, moves, "align" in self.chosen).items():
            # Padding comes and goes with any edit.
            self.savings.saved(technique if technique in self.chosen else self.chosen[0], count)
        warnings = list(correct_debug_info(self.target, moves))
        moves.apply()
        helpers = [each for each in program.codes if each.helper_of]
        links = [(each.section, each.reserved.bit_length() - 1) for each in helpers]
        describe_helpers(self.target, machine, self.outputs, links)
        return warnings

    def report_obstacles(self, program: Program) -> None:
        for code in sorted(program.codes, key=lambda code: -code.size):
            if code.obstacle:
                section = SectionHandle(self.target.graph, code.section)
                name = f"{show(section.file.label.rpartition(b'/')[2])}:({show(section.name)})"
                self.savings.left_alone(name, code.size, code.obstacle)
