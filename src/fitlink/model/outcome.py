"""What a link hands back, and the notes that it takes on the way."""

from __future__ import annotations

import time

from fitlink.diagnostics import Diagnostic, LinkError
from fitlink.files import Outputs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from fitlink.files import Buffer
    from fitlink.model.options import Options
    from fitlink.model.parts import Part
    from fitlink.placement import Solution

# The errors in spite of which --noinhibit-exec writes the output.
FORCED = "undefined-symbol duplicate-symbol discarded-section out-of-range overlap assertion"


class Outcome:
    """The caller makes one and keeps it, so that a failed link's listings are not lost."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.image: Buffer | None = None  # Unless it went only to a file.
        self.outputs = Outputs(code="bad-option")
        self.placement: Solution | None = None  # Of a plan.
        self.diagnostics: list[Diagnostic] = []
        self.listing: list[str] = []  # What options such as --trace print.
        self.remarks: list[str] = []  # The same, where GNU ld prints it as a message.
        self.times: dict[str, float] = {}  # Seconds, by pass.
        self.parts: list[Part] = []  # What analyses add to the reports.
        self.progress: Callable[[float], None] | None = None  # Told how far a search has got.
        self._last = time.perf_counter()

    def finished(self, step: str) -> None:
        now = time.perf_counter()
        self.times[step] = self.times.get(step, 0) + now - self._last
        self._last = now

    def add(self, diagnostics: Iterable[Diagnostic]) -> None:
        for diagnostic in diagnostics:
            if self.options.forces_output and diagnostic.code in FORCED.split():
                diagnostic.severity = "warning"
            if diagnostic.severity == "warning" and self.options.no_warnings:
                continue
            if self.options.fatal_warnings:
                diagnostic.severity = "error"
            self.diagnostics.append(diagnostic)

    def stop_on_errors(self) -> None:
        if any(diagnostic.severity == "error" for diagnostic in self.diagnostics):
            diagnostics, self.diagnostics = self.diagnostics, []
            raise LinkError(*diagnostics)
