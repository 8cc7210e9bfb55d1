"""Making firmware smaller (--shrink). Each change is proved from the code, or is not made.

The driver makes one `Shrinker` for a link, and calls it at the points that its methods name.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from fitlink.diagnostics import error
from fitlink.elf import constants as elf
from fitlink.passes.sections.icf import fold_identical
from fitlink.shrink.exclusions import excluded_sections
from fitlink.shrink.savings import Savings

if TYPE_CHECKING:
    from fitlink.model.outcome import Outcome
    from fitlink.model.statements import OutputSection
    from fitlink.passes.inputs.loaded import Inputs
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
        if choices := inputs.options.shrink_choices:
            self.excluded |= choices.apply(inputs)
            choices.report(self.savings)

    def fold(self, outputs: list[OutputSection], measured: list[int]) -> None:
        """After strings are merged. `measured` are the sections whose symbols a script uses."""
        options = self.inputs.options
        mode = "safe" if "fold" in self.techniques and options.icf == "none" else options.icf
        if mode == "none":
            return
        before = loaded_bytes(outputs)
        distinct = [*measured, *sorted(self.excluded)]
        fold_identical(self.target, outputs, distinct, self.outcome, mode)
        if "fold" in self.techniques:
            self.savings.saved("fold", before - loaded_bytes(outputs))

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
