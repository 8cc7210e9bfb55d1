"""Making the reports that a link was asked for, even if it fails. A plain link loads only this."""

from __future__ import annotations

from fitlink.diagnostics import LinkError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.outcome import Outcome
    from fitlink.passes.inputs.load import Loader
    from fitlink.passes.layout.addresses import Layout


class Findings:
    """What a link leaves in its outcome for the reports: as much as it got to."""

    def __init__(self, inputs: Loader) -> None:
        self.inputs = inputs
        self.layout: Layout | None = None
        inputs.outcome.findings = self

    def explain_liveness(self, keepers: dict[int, int], code_bit: int) -> None:
        if self.inputs.options.why_live:
            from fitlink.reports.listings.liveness import why_live

            self.inputs.outcome.listing += why_live(self.inputs, keepers, code_bit)


class Reports:
    """A context round a link whose inputs are loaded."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, cause: BaseException | None, traceback: object) -> None:
        outcome, findings = self.outcome, self.outcome.findings
        problems = cause.diagnostics if isinstance(cause, LinkError) else []
        wanted = problems or (outcome.options.wants_reports and not cause)
        if wanted and isinstance(findings, Findings):
            from fitlink.reports.deliver import deliver

            try:
                deliver(findings.inputs, findings.layout, problems)
            except LinkError as late:
                raise LinkError(*problems, *late.diagnostics) from None
            outcome.finished("reports")
