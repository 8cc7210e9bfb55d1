"""Links that depend on what their own output measures: the stack's size, and the stack check.

A trial is a whole link into memory. Trials repeat until one agrees with its own measurement, and
then the real link is made from the same inputs. The stack is only ever made larger, so it cannot
swing between two sizes.

Every link whose script lays it out comes through here, so the analysis is imported on first use.
"""

from __future__ import annotations

from fitlink.diagnostics import LinkError, error, show
from fitlink.driver.image import link_image
from fitlink.driver.stages import arrange, emit, place, resolve
from fitlink.model.handles import find_symbol
from fitlink.model.outcome import Outcome
from fitlink.model.statements import Assignment, flatten
from fitlink.passes.inputs.loaded import STACK_NEEDED
from fitlink.passes.output.sink import Sink
from fitlink.targets.cpus import CPUS, Cpu

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from fitlink.diagnostics import Diagnostic
    from fitlink.elf.image import Image
    from fitlink.passes.inputs.loaded import Inputs
    from fitlink.plan import Plan
    from fitlink.stack.reuse import TrialReader

TASK_NEEDS = STACK_NEEDED + b"_"  # Then the name of the task's function.
MOST_TRIALS = 8
# The analysis reads an ELF file with all its symbols, and a trial must leave no file behind.
TRIAL_OPTIONS = {
    "output": None,
    "format": "elf",
    "extra_outputs": (),
    "strip": "",
    "section_headers": True,
    "discard": "",
    "far_script": None,
    "out_implib": None,
    "check_sections": False,
}
# A trial's sizes are not final. The real link reports these if they still hold.
PROVISIONAL = ("assertion", "overflow", "bad-image")


class Sizing:
    """The sizes that trials have measured, as a script's `__stack_needed` symbols use them."""

    def __init__(self, plan: Plan | None, *, measures_stack: bool) -> None:
        self.plan = plan
        self.measures_stack = measures_stack
        self.stack_needed = 0
        self._reader: TrialReader | None = None
        self.task_stacks: dict[bytes, int] = {}  # By symbol.
        self.remarks: list[str] = []  # What the measurement assumes.

    def extend(self, inputs: Inputs, outcome: Outcome) -> None:
        """Add what is known so far to the inputs of a trial or of the real link."""
        if wants_stack_needed(inputs):
            inputs.script.statements.insert(0, Assignment(STACK_NEEDED, self.stack_needed))
        for name in wanted_task_symbols(inputs):
            size = self.task_stacks.setdefault(name, 0)
            inputs.script.statements.insert(0, Assignment(name, size))

    def revise(self, trial: Image) -> bool:
        """Learn from a trial, and say whether the next link would differ from it."""
        tasks_grew = bool(self.task_stacks) and self.revise_tasks(trial)
        if not self.measures_stack:
            return tasks_grew
        from fitlink.stack.analysis import stack_needed

        before = self.stack_needed
        needed, report = stack_needed(trial, self.plan, self.reader())
        self.stack_needed = max(needed, before)
        self.remarks = ["\n  ".join([f"the stack needs {needed} bytes", *report.caveats()])]
        return tasks_grew or self.stack_needed > before

    def reader(self) -> TrialReader:
        """What one trial's measurement leaves for the next."""
        from fitlink.stack.reuse import TrialReader

        self._reader = self._reader or TrialReader()
        return self._reader

    def revise_tasks(self, trial: Image) -> bool:
        from fitlink.stack.analysis import task_stacks_needed

        before = self.task_stacks
        names = [show(symbol.removeprefix(TASK_NEEDS)) for symbol in before]
        sizes = zip(before, task_stacks_needed(trial, names, self.plan, self.reader()), strict=True)
        self.task_stacks = {symbol: max(size, before[symbol]) for symbol, size in sizes}
        return self.task_stacks != before


class TrialOutcome(Outcome):
    """It drops warnings and provisional errors, which are for the real link to report."""

    def add(self, diagnostics: Iterable[Diagnostic]) -> None:
        errors = (each for each in diagnostics if each.severity == "error")
        super().add(each for each in errors if each.code not in PROVISIONAL)


def use_trial_options(inputs: Inputs, outcome: Outcome, **changes: object) -> None:
    inputs.options = outcome.options = inputs.options.replace(**TRIAL_OPTIONS | changes)
    inputs.retained_symbols = None


def wants_stack_needed(inputs: Inputs, name: bytes = STACK_NEEDED) -> bool:
    """A script or --defsym that sets the symbol is obeyed. PROVIDE is for other linkers."""
    symbol = find_symbol(inputs.graph, name)
    if symbol is None or symbol.defined:
        return False
    assignments = (one for one in flatten(inputs.script.statements) if isinstance(one, Assignment))
    return not any(one.name == name and not one.provide for one in assignments)


def wanted_task_symbols(inputs: Inputs) -> list[bytes]:
    script = inputs.script
    if not any(TASK_NEEDS in text for text in script.texts.values()):
        return []
    from fitlink.script.evaluator import script_references

    names = sorted({*script_references(script.statements), *script.externs})
    return [one for one in names if one.startswith(TASK_NEEDS) and wants_stack_needed(inputs, one)]


def link_and_measure(inputs: Inputs, outcome: Outcome, plan: Plan | None = None) -> None:
    """The plan, if any, only gives facts about the stack."""
    sizing = Sizing(plan, measures_stack=wants_stack_needed(inputs))
    trials = Trials(inputs, outcome, sizing)
    if sizing.measures_stack or wanted_task_symbols(inputs):
        trials.settle()
        trials.finish(lambda: trials.review_stack(is_reserved=sizing.measures_stack))
    else:
        link_image(inputs, outcome, lambda: trials.review_stack(is_reserved=False))


class Trials:
    def __init__(self, first: Inputs, outcome: Outcome, sizing: Sizing) -> None:
        self.first, self.options, self.outcome, self.sizing = first, first.options, outcome, sizing
        self.cpu = CPUS[first.machine] if first.machine else Cpu()
        # With no decoder, only relocations show the calls.
        self.needs_relocations = self.cpu.frames_are_recorded
        self.settled: Image | None = None  # The trial that the real link repeats.

    def settle(self) -> None:
        for _ in range(MOST_TRIALS):
            try:
                trial = self.trial()
            except LinkError:
                self.finish(None)  # It fails in the same way, with its warnings and its reports.
                raise
            differs = self.sizing.revise(trial)
            self.outcome.finished("measure")
            if not differs:
                self.settled = trial
                return
        message = f"the layout and its measurement still differ after {MOST_TRIALS} links"
        raise error("unsettled", message, notes=["does a frame's size depend on the stack's?"])

    def finish(self, review: Callable[[], None] | None) -> None:
        """Make the real link."""
        link_image(self.load(self.outcome), self.outcome, review)

    def trial(self) -> Image:
        from fitlink.stack.provenance import LinkedImage, Provenance

        outcome = TrialOutcome(self.options)
        inputs = self.load(outcome)
        use_trial_options(inputs, outcome, emit_relocations=self.needs_relocations)
        placed = place(arrange(resolve(inputs, outcome), outcome), outcome)
        provenance = Provenance(inputs.graph, inputs.objects)
        emit(placed, Sink(outcome), outcome)
        return LinkedImage(outcome.image or b"", provenance)

    def load(self, outcome: Outcome) -> Inputs:
        inputs = self.first.reload(outcome)
        self.sizing.extend(inputs, outcome)
        return inputs

    def review_stack(self, *, is_reserved: bool) -> None:
        """After the real link: report on the stack, and check those that nothing has measured."""
        options, outcome = self.options, self.outcome
        outcome.remarks += self.sizing.remarks
        is_firmware = self.cpu.runs_firmware and not options.shared
        is_recorded = self.cpu.frames_are_recorded and not options.shared
        checks = is_firmware and options.stack_check
        reports = options.reports and (is_reserved or is_firmware or is_recorded)
        if not checks and not reports:
            return
        image = self.finished_image()
        if options.shrink:  # The quick check adds up the frames of code in RAM too.
            from fitlink.elf.packed_data import with_data_unpacked

            image = with_data_unpacked(image)
        if reports:
            from fitlink.stack.part import stack_part

            outcome.parts.append(stack_part(image, self.sizing.plan))
        if checks:
            from fitlink.stack.check import check_stacks

            outcome.add(check_stacks(image, self.sizing.plan, is_reserved=is_reserved))
        outcome.finished("stack")
        outcome.stop_on_errors()

    def finished_image(self) -> Image:
        """The output of the real link, or a trial if that has lost what the analysis reads."""
        from fitlink.elf.image import Image

        if self.settled and self.sizing.measures_stack:
            return self.settled
        options, image = self.options, self.outcome.image
        is_bare = options.format not in ("", "elf") or "all" in (options.strip, options.discard)
        if is_bare or options.retained_list or self.needs_relocations:
            return self.trial()
        return Image(image) if image else Image.open(options.output or b"")
