"""Links that depend on what their own output measures: the stack's size, and the stack check.

A trial is a whole link into memory. Trials repeat until one agrees with its own measurement, and
then the real link is made from the same inputs. The stack is only ever made larger, so it cannot
swing between two sizes.

Every link whose script lays it out comes through here, so the analysis is imported on first use.
"""

from __future__ import annotations

import os

from fitlink.diagnostics import LinkError, error
from fitlink.elf import constants as elf
from fitlink.files import is_special
from fitlink.model.graph import Graph
from fitlink.model.handles import find_symbol
from fitlink.model.options import Options
from fitlink.model.outcome import Outcome
from fitlink.model.statements import Assignment, flatten
from fitlink.passes.load import Loader
from fitlink.passes.sources import source_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from fitlink.diagnostics import Diagnostic
    from fitlink.elf.image import Image
    from fitlink.plan import Plan

    Link = Callable[[Loader, Options, Outcome], None]

STACK_NEEDED = b"__stack_needed"
MOST_TRIALS = 8
FIRMWARE_MACHINES = (elf.EM_ARM, elf.EM_RISCV)
# The analysis reads an ELF file with all its symbols, and a trial must leave no file behind.
TRIAL_OPTIONS = {"output": None, "format": "elf", "strip": "", "discard": ""}
# A trial's sizes are not final. The real link reports these if they still hold.
PROVISIONAL = ("assertion", "overflow")


class Sizing:
    """What a link takes from its measurements. This much serves `__stack_needed` in a script."""

    def __init__(self, plan: Plan | None, *, measures_stack: bool) -> None:
        self.plan = plan
        self.measures_stack = measures_stack
        self.stack_needed = 0

    def load(self, inputs: Loader) -> None:
        """Load the inputs of a trial or of the real link, and add what is known so far."""
        inputs.load()
        if wants_stack_needed(inputs):
            inputs.script.statements.insert(0, Assignment(STACK_NEEDED, self.stack_needed))

    def revise(self, trial: Image, stack_needed: int) -> bool:
        """Learn from a trial, and say whether the next link would differ from it."""
        grew = stack_needed > self.stack_needed
        self.stack_needed = max(stack_needed, self.stack_needed)
        return grew


class TrialOutcome(Outcome):
    """Warnings are left for the real link too."""

    def add(self, diagnostics: Iterable[Diagnostic]) -> None:
        errors = (each for each in diagnostics if each.severity == "error")
        super().add(each for each in errors if each.code not in PROVISIONAL)


def wants_stack_needed(inputs: Loader) -> bool:
    """A script or --defsym that sets the symbol is obeyed. PROVIDE is for other linkers."""
    symbol = find_symbol(inputs.graph, STACK_NEEDED)
    if symbol is None or symbol.defined:
        return False
    assignments = (one for one in flatten(inputs.script.statements) if isinstance(one, Assignment))
    return not any(one.name == STACK_NEEDED and not one.provide for one in assignments)


def read_plan(options: Options) -> Plan | None:
    if options.plan is None:
        return None
    from fitlink.plan import load_plan

    return load_plan(os.fsdecode(options.plan) if isinstance(options.plan, bytes) else options.plan)


def link_and_measure(inputs: Loader, link: Link) -> None:
    """Finish a link whose inputs are loaded."""
    options, outcome = inputs.options, inputs.outcome
    sizing = Sizing(read_plan(options), measures_stack=wants_stack_needed(inputs))
    rounds = Rounds(inputs, link, sizing)
    if sizing.measures_stack:
        rounds.settle()
        rounds.finish()
    else:
        link(inputs, options, outcome)
    is_firmware = inputs.machine and inputs.machine[0] in FIRMWARE_MACHINES and not options.shared
    if is_firmware and options.stack_check and not sizing.measures_stack:
        rounds.check_stack()


class Rounds:
    def __init__(self, first: Loader, link: Link, sizing: Sizing) -> None:
        self.first, self.link, self.sizing = first, link, sizing
        self.options, self.outcome = first.options, first.outcome

    def settle(self) -> None:
        from fitlink.stack.analysis import stack_needed

        sizing = self.sizing
        for _ in range(MOST_TRIALS):
            try:
                trial = self.trial()
            except LinkError:
                self.finish()  # It fails in the same way, with its warnings and its reports.
                raise
            needed = stack_needed(trial, sizing.plan) if sizing.measures_stack else 0
            self.outcome.finished("stack")
            if not sizing.revise(trial, needed):
                return
        message = f"the layout and its measurement still differ after {MOST_TRIALS} links"
        raise error("unsettled", message, notes=["does a frame's size depend on the stack's?"])

    def finish(self) -> None:
        self.outcome.listing.clear()  # Loading says the same again.
        self.outcome.diagnostics.clear()
        self.link(self.load(self.options, self.outcome), self.options, self.outcome)

    def trial(self) -> Image:
        from fitlink.elf.image import Image

        options = Options()
        vars(options).update(vars(self.options))
        outcome = TrialOutcome(options)
        inputs = self.load(options, outcome)
        vars(options).update(TRIAL_OPTIONS)  # After the scripts, which may name an output.
        self.link(inputs, options, outcome)
        return Image(outcome.image or b"", "the program")

    def load(self, options: Options, outcome: Outcome) -> Loader:
        inputs = Loader(Graph(), options, outcome)
        for path, source in self.first.sources.items():
            if is_special(path):  # A pipe can be read only once.
                inputs.sources[path] = source_of(inputs.graph, source.head(len(source)))
        self.sizing.load(inputs)
        return inputs

    def check_stack(self) -> None:
        """Check the output of the real link, or a trial if that has lost what the check reads."""
        from fitlink.elf.image import Image
        from fitlink.stack.check import check_stack

        options, outcome = self.options, self.outcome
        if options.format not in ("", "elf") or "all" in (options.strip, options.discard):
            image = self.trial()
        else:
            image = Image(outcome.image) if outcome.image else Image.open(options.output or b"")
        outcome.add(check_stack(image, self.sizing.plan))
        outcome.finished("stack")
        outcome.stop_on_errors()
