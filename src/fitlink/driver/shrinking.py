"""The trial links of --shrink, for the techniques that change what is loaded."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fitlink.diagnostics import LinkError
from fitlink.driver.stages import arrange, emit, make_target, place, resolve
from fitlink.driver.trials import Sizing, TrialOutcome, use_trial_options
from fitlink.elf.image import Image
from fitlink.passes.output.sink import Sink
from fitlink.shrink.choices import Choices
from fitlink.shrink.data.choosing import choose_packing, may_pack
from fitlink.shrink.stdio.choosing import Chooser, candidates
from fitlink.shrink.tracing.program import TrialProgram

if TYPE_CHECKING:
    from fitlink.model.outcome import Outcome
    from fitlink.passes.inputs.loaded import Inputs
    from fitlink.targets.base import Target

# Every call keeps its relocation, and every function its own address.
UNCHANGED_CODE = {"relax": False, "icf": "none"}
# The real link may have a plan that defines more, and it reports what is still undefined.
LENIENT = {"allow_undefined": True, "checksums": (), "gap_fill": None}


class TrialLinks:
    def __init__(self, first: Inputs) -> None:
        self.first, self.options = first, first.finder.options
        self.given = self.options.undefined, self.options.entry

    def load(self, choices: Choices, outcome: Outcome) -> Inputs:
        """Every later load of this link sees the same choices."""
        options, (undefined, entry) = self.options, self.given
        options.shrink_choices, options.offered = choices, tuple(choices.wanted)
        options.own_objects = choices.objects
        options.undefined = [name for name in undefined if name not in choices.unwanted]
        options.entry = (choices.packing and choices.packing.entry) or entry
        return self.first.reload(outcome)

    def _begin(self, choices: Choices, **changes: object) -> tuple[Inputs, Outcome]:
        outcome = TrialOutcome(self.first.options)
        inputs = self.load(choices, outcome)
        Sizing(None, measures_stack=False).extend(inputs, outcome)
        use_trial_options(inputs, outcome, **LENIENT | changes)
        return inputs, outcome

    def resolved(self, choices: Choices) -> Inputs:
        inputs, outcome = self._begin(choices)
        resolve(inputs, outcome)
        return inputs

    def arranged(self, choices: Choices, techniques: tuple[str, ...] = ()) -> Inputs:
        inputs, outcome = self._begin(choices, shrink=techniques)
        arrange(resolve(inputs, outcome), outcome)
        return inputs

    def linked(self, choices: Choices, **changes: object) -> tuple[Inputs, Target, Image]:
        inputs, outcome = self._begin(choices, **changes)
        placed = place(arrange(resolve(inputs, outcome), outcome), outcome)
        emit(placed, Sink(outcome), outcome)
        return inputs, placed.target, Image(outcome.image or b"")

    def program(self, choices: Choices) -> TrialProgram:
        return TrialProgram(*self.linked(choices, shrink=(), **UNCHANGED_CODE))


def choose_and_reload(inputs: Inputs, outcome: Outcome) -> Inputs:
    """Return the inputs of the real link."""
    wanted, packs = candidates(inputs), may_pack(inputs)
    if not wanted and not packs:
        return inputs
    target = make_target(inputs)
    if target.relocator.dynamic or not target.cpu.runs_firmware:
        return inputs  # The real link refuses these.
    links, choices = TrialLinks(inputs), Choices()
    try:
        program = links.program(choices)
        if wanted:
            choices = Chooser(links, program, choices).choose(wanted)
        if packs:
            program = links.program(choices) if choices.substitutions else program
            choices = choose_packing(links, program, choices)
    except LinkError as failure:  # If the fault is the program's, the real link says so in full.
        reason = f"a trial link failed: {failure.diagnostics[0].message}"
        techniques = [each.technique for each in wanted] + (["data"] if packs else [])
        for technique in dict.fromkeys(techniques):
            choices = choices.stopped(technique, reason)
    outcome.finished("shrink")
    return links.load(choices, outcome)
