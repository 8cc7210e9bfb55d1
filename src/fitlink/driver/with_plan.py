"""A link with a plan: trial links measure the sections and the stack, and then all is placed."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fitlink.diagnostics import Diagnostic, LinkError, error, show, warning
from fitlink.driver.stages import make_target
from fitlink.driver.trials import Sizing, Trials, link_and_measure, wants_stack_needed
from fitlink.model.options.finishing import Checksum, Place
from fitlink.plan import Plan, Stack, load_plan
from fitlink.plan.loading import mistakes_in
from fitlink.plan.planner import Planner
from fitlink.plan.reports import link_parts
from fitlink.plan.values import Mistake
from fitlink.stack import firmware

if TYPE_CHECKING:
    from fitlink.elf.image import Image
    from fitlink.model.outcome import Outcome
    from fitlink.passes.inputs.loaded import Inputs


def link_with_plan(inputs: Inputs, outcome: Outcome) -> None:
    """A target that needs a plan gets an empty one."""
    options, plan = inputs.options, _plan_of(inputs)
    if not (plan.memory or plan.buffer or inputs.lacks_layout):
        link_and_measure(inputs, outcome, plan)
        return

    def review() -> None:
        if sizing.planner.failure:
            raise sizing.planner.failure
        trials.review_stack(is_reserved=sizing.planner.adapted.has_stack or sizing.measures_stack)

    with mistakes_in(plan.path):
        sizing = PlannedSizing(plan, inputs, outcome)
        trials = Trials(inputs, outcome, sizing)
        trials.settle()
        outcome.placement = sizing.planner.placement
        if outcome.placement and options.reports:
            outcome.parts += link_parts(outcome.placement)
        sizing.is_settled = True
        trials.finish(review)


def _plan_of(inputs: Inputs) -> Plan:
    source = inputs.options.plan
    if source is None:
        return Plan()
    return load_plan(os.fsdecode(source) if isinstance(source, bytes) else source)


def with_finishing(inputs: Inputs, outcome: Outcome) -> Inputs:
    """Turn the plan's keys into options, and load again, since checksums ask for symbols."""
    options, plan = inputs.finder.options, _plan_of(inputs)
    # A dependent library or a fat object starts the link again, with the same options.
    if options.has_plan_finishing or (not plan.checksum and plan.gap_fill is None):
        return inputs
    options.has_plan_finishing = True
    if options.gap_fill is None:
        options.gap_fill = plan.gap_fill
    with mistakes_in(plan.path):
        for name, checksum in plan.checksum.items():
            try:
                start, end = _place(checksum.start), _place(checksum.end)
                options.add_checksum(Checksum(Place(name.encode()), checksum.algorithm, start, end))
            except ValueError as cause:
                raise Mistake(("checksum", name), str(cause)) from None
    return inputs.reload(outcome)


def _place(limit: int | str | None) -> Place | None:
    return None if limit is None else Place(str(limit).encode())


class PlannedSizing(Sizing):
    def __init__(self, plan: Plan, inputs: Inputs, outcome: Outcome) -> None:
        target, self.options = make_target(inputs), inputs.options
        if target.relocator.dynamic:
            message = "a plan's memories are for a static program at a fixed address"
            raise error("bad-option", message, place=plan.path, notes=["link with -static"])
        in_script = wants_stack_needed(inputs)
        self.planner = Planner(
            plan, target, inputs.script, outcome.progress, has_own_stack=in_script
        )
        limits = self.planner.adapted.limits
        self.stack = stack = limits.stack or Stack()
        # With a limit to go by, measuring is only a check, and --no-stack-check leaves it out.
        has_limit = stack.max is not None or stack.fill
        is_sized = stack.size is not None or (has_limit and not self.options.stack_check)
        measures = in_script or (self.planner.adapted.has_stack and not is_sized)
        super().__init__(limits, measures_stack=measures)
        self.is_settled = False
        self.warnings: list[Diagnostic] = []

    def extend(self, inputs: Inputs, outcome: Outcome) -> None:
        super().extend(inputs, outcome)
        self.planner.extend(inputs.graph, inputs.script)
        if self.is_settled:
            outcome.add(self.warnings)

    def revise(self, trial: Image) -> bool:
        planner = self.planner
        if self.measures_stack:
            self.require_entry(trial)
        grew = super().revise(trial)
        needed = self.stack_needed - self.stack.margin if self.measures_stack else None
        if planner.revise(needed) or grew:
            return True
        if planner.placement:
            self.warnings = [*planner.warnings(), *self.check_start(trial), *self.check_size(trial)]
            self.warnings += self.check_buffers(trial)
        return False

    def require_entry(self, trial: Image) -> None:
        """Or the stack would be measured from whichever function happens to come first."""
        name = self.planner.entry_name()
        is_given = self.planner.definition(name) or name[:1].isdigit() or self.stack.entries
        if not is_given and firmware.find_vectors(trial) is None:
            message = f"the stack is measured from the entry point, and there is no {show(name)}"
            raise error("no-entry", message, notes=["name it with -e, or in stack.entries"])

    def check_start(self, trial: Image) -> Iterator[Diagnostic]:
        planner, top = self.planner, firmware.initial_stack_pointer(trial)
        high = planner.definition(b"__stack_high") if planner.adapted.has_stack else None
        if high and top not in (None, high.address):
            yield warning(
                "stack-unused",
                f"the stack pointer starts at {top:#x}, and the plan's stack is below "
                f"{high.address:#x}",
                notes=["have start-up code take it from __stack_high"],
            )
        vectors = None if planner.has_script else firmware.find_vectors(trial)
        if vectors not in (None, start := planner.code_start()):
            yield warning(
                "vectors-not-first",
                f"the vector table is at {vectors:#x}, and the code starts at {start:#x}",
                notes=["put it in a section named .vectors"],
            )

    def check_buffers(self, trial: Image) -> Iterator[Diagnostic]:
        """A script may start the stack in memory that the plan takes to be free."""
        top = firmware.initial_stack_pointer(trial)
        high = self.planner.definition(b"__stack_high") if self.planner.adapted.has_stack else None
        if top is None or (high and high.address == top):
            return
        buffer, data = firmware.buffer_below(trial, top), firmware.find_room(trial, top)
        if buffer is None or (data and data[0] < buffer[0]):
            return
        room, name = buffer[0], show(buffer[1])
        message = f"the buffer {name} lies where the stack will be, which starts at {top:#x}"
        notes = ["give the plan a [stack], and have start-up code take it from __stack_high"]
        if room and self.options.stack_check:
            from fitlink.stack.analysis import measure_stack

            needed = measure_stack(trial, plan=self.plan).total
            if needed is None:
                message = f"the stack has no bound, and the buffer {name} is {room} bytes below it"
                yield warning("stack-unbounded", message, notes=notes)
            if needed is None or needed <= room:
                return
            message += f" and needs {needed} bytes of which {room} are free"
        elif room:
            return
        raise error("buffer-under-stack", message, notes=notes, buffer=name, room=room)

    def check_size(self, trial: Image) -> Iterator[Diagnostic]:
        """A stated size stands if there is no bound, and is an error if it is under one."""
        if self.measures_stack or not (self.planner.adapted.has_stack and self.options.stack_check):
            return
        from fitlink.stack.analysis import stack_needed

        try:
            self.require_entry(trial)
            stack_needed(trial, self.plan, self.reader())
        except LinkError as failure:
            (cause,) = failure.diagnostics
            if cause.code not in ("stack-unbounded", "no-entry", "no-relocations"):
                raise
            message = f"the stack's size is not checked: {cause.message}"
            yield warning(cause.code, message, notes=[*cause.notes, "or pass --no-stack-check"])
