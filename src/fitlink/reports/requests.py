"""Making the reports that a link was asked for, even if it fails. A plain link loads only this."""

from __future__ import annotations

from fitlink.diagnostics import LinkError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Self

    from fitlink.model.outcome import Outcome
    from fitlink.passes.inputs.loaded import Inputs
    from fitlink.passes.layout.addresses import Layout


class Reports:
    """A context round the stages of a link. It is given the layout if the link gets that far."""

    def __init__(self, inputs: Inputs, outcome: Outcome) -> None:
        self.inputs, self.outcome = inputs, outcome
        self.layout: Layout | None = None
        self.keepers: dict[int, int] = {}  # The section that keeps each live one.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, cause: BaseException | None, traceback: object) -> None:
        problems = cause.diagnostics if isinstance(cause, LinkError) else []
        if problems or (self.inputs.options.wants_reports and not cause):
            from fitlink.reports.deliver import deliver

            try:
                deliver(self.inputs, self.layout, self.keepers, problems, self.outcome)
            except LinkError as late:
                raise LinkError(*problems, *late.diagnostics) from None
            self.outcome.finished("reports")
