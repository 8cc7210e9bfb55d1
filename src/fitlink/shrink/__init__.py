"""Making firmware smaller (--shrink). Each change is proved from the code, or is not made.

The driver makes one `Shrinker` for a link, and calls it at the points that its methods name.

    code, debug_info, moves  rewriting instructions, and making what describes them follow
    stdio, data              the techniques that choose from trial links, which `tracing` reads
    choices, helper_objects  what those links decided, and the routines that it adds
    data_order, dead_data    moving and dropping variables and constants
    exclusions, copied_code  the sections that must stay as they are
    savings                  the report
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from fitlink.diagnostics import error
from fitlink.elf import constants as elf
from fitlink.model.handles import find_symbol
from fitlink.model.options.shrinking import CODE_TECHNIQUES
from fitlink.model.outcome import Outcome
from fitlink.passes.sections.icf import fold_identical
from fitlink.passes.symbols.entry import entry_name, named_roots
from fitlink.shrink.code import rewriting
from fitlink.shrink.copied_code import copied_sections
from fitlink.shrink.data_order import align_data, gather_near_gp
from fitlink.shrink.exclusions import excluded_sections, measured_sections
from fitlink.shrink.savings import Savings

if TYPE_CHECKING:
    from fitlink.model.statements import OutputSection
    from fitlink.passes.inputs.loaded import Inputs
    from fitlink.passes.symbols.linker_symbols import Declarations
    from fitlink.targets.base import Target


class Shrinker:
    def __init__(self, inputs: Inputs, target: Target, outcome: Outcome) -> None:
        if not target.cpu.runs_firmware:
            message = f"--shrink is for Thumb and RISC-V, and this link is for {target.cpu.name}"
            raise error("bad-option", message)
        if target.relocator.dynamic:
            raise error("bad-option", "--shrink needs a static link to fixed addresses")
        self.inputs, self.target, self.outcome = inputs, target, outcome
        self.techniques = inputs.options.shrink
        self.savings = Savings(self.techniques)
        self.excluded = excluded_sections(inputs, outcome)  # No technique may change these.
        self.own_routines: set[int] = set()
        if choices := inputs.options.shrink_choices:
            self.own_routines = choices.apply(inputs)
            self.excluded |= self.own_routines
            choices.report(self.savings)

    @cached_property
    def copied(self) -> set[int]:
        """It is first asked for once garbage has been collected, and before any folding."""
        return copied_sections(self.target)

    def fold(self, outputs: list[OutputSection], measured: list[int]) -> None:
        """After strings are merged. `measured` are the sections whose symbols a script uses."""
        options = self.inputs.options
        mode = "safe" if "fold" in self.techniques and options.icf == "none" else options.icf
        if mode == "none":
            return
        before = loaded_bytes(outputs)
        distinct = [*measured, *sorted(self.excluded | self.copied)]
        fold_identical(self.target, outputs, distinct, self.outcome, mode)
        if "fold" in self.techniques:
            self.savings.saved("fold", before - loaded_bytes(outputs))

    def rewrite(self, outputs: list[OutputSection], declarations: Declarations) -> None:
        """After folding and ordering, and before the unwind records are gathered."""
        inputs, options = self.inputs, self.inputs.options
        chosen = [name for name in CODE_TECHNIQUES if name in self.techniques]
        if "order" in chosen and options.orders_sections:
            self.savings.stopped("order", "another option gives the order")
            chosen.remove("order")
        if chosen and options.spill:
            self.savings.stopped(chosen[0], "--enable-non-contiguous-regions may part any sections")
        if not chosen or options.spill:
            return
        if "align" in chosen and not options.orders_sections:
            self.savings.saved("align", align_data(outputs, self.excluded))
        if "order" in chosen:
            self.savings.saved("order", gather_near_gp(self.target, outputs, self.excluded))
        # The real outcome has the warnings about these names already.
        roots = named_roots(inputs.graph, options, self.target, inputs.script, Outcome(options))
        wanted = {*roots, *declarations.roots}
        rewriter = rewriting.Rewriter(self.target, outputs, chosen, self.savings)
        self.outcome.add(rewriter.run(self._left_alone(declarations), wanted, self._drops_code()))

    def _left_alone(self, declarations: Declarations) -> dict[int, str]:
        """The sections that must not change for a reason that lies outside them, with that."""
        inputs = self.inputs
        left = dict.fromkeys(self.copied, "it may be copied by the distance between two functions")
        measured = measured_sections(inputs, declarations)
        left |= dict.fromkeys(measured, "a script computes with its symbols")
        name = entry_name(inputs.options, inputs.script)
        if entry := find_symbol(inputs.graph, name):
            left[entry.section.id] = "it holds the entry point, and may run before the rest can"
        left |= dict.fromkeys(self.excluded, "--shrink-exclude names it")
        return left | dict.fromkeys(self.own_routines, "it is a routine that --shrink added")

    def _drops_code(self) -> bool:
        options = self.inputs.options
        exports = options.gc_keep_exported or options.export_dynamic or options.exported
        if "dead-code" in self.techniques and (exports or not options.gc_sections):
            self.savings.stopped("dead-code", "it needs --gc-sections, with no symbols exported")
            return False
        return "dead-code" in self.techniques

    def report(self) -> None:
        """Once every technique has been applied."""
        self.outcome.parts.append(self.savings.part())
        if self.inputs.options.print_shrink:
            self.outcome.listing += self.savings.listing()


def loaded_bytes(outputs: list[OutputSection]) -> int:
    """The size of the input sections that take room in the image, without padding."""
    return sum(
        section.size
        for output in outputs
        for rule in output.rules
        for section in rule.members.handles()
        if section.flags & elf.SHF_ALLOC and section.type != elf.SHT_NOBITS
    )
