"""A link that makes a program, a shared library or a flash image."""

from __future__ import annotations

from fitlink.driver.stages import arrange, emit, place, resolve
from fitlink.passes.output.sink import Sink
from fitlink.reports.requests import Reports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from fitlink.model.outcome import Outcome
    from fitlink.passes.inputs.loaded import Inputs


def link_image(inputs: Inputs, outcome: Outcome, review: Callable[[], None] | None = None) -> None:
    """`review` looks at the finished output, and may add to the reports."""
    with Reports(inputs, outcome) as reports:
        resolved = resolve(inputs, outcome)
        arranged = arrange(resolved, outcome)
        placed = place(arranged, outcome)
        reports.layout, reports.keepers = placed.layout, arranged.keepers
        emit(placed, Sink(outcome), outcome)
        if review:
            review()
