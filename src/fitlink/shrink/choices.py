"""What trial links have decided, for the link that follows them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

from fitlink.model.handles import sections_of

if TYPE_CHECKING:
    from collections.abc import Callable

    from fitlink.model.options import Input
    from fitlink.passes.inputs.loaded import Inputs
    from fitlink.shrink.data.packing import Packing
    from fitlink.shrink.savings import Savings
    from fitlink.shrink.stdio.substitutions import Substitution
    from fitlink.shrink.tracing.program import TrialProgram
    from fitlink.targets.base import Target


@dataclass(frozen=True)
class Choices:
    substitutions: tuple[Substitution, ...] = ()
    packing: Packing | None = None
    objects: tuple[Input, ...] = ()  # Our own routines.
    saved: tuple[tuple[str, int], ...] = ()  # These two are by technique, for the report.
    obstacles: tuple[tuple[str, str], ...] = ()

    @property
    def wanted(self) -> list[bytes]:
        """What to load from archives. It is kept only if something comes to refer to it."""
        return [each.substitute for each in self.substitutions if each.substitute]

    @property
    def unwanted(self) -> set[bytes]:
        """What not to load, though `-u` asks for it."""
        return {each.optional_part for each in self.substitutions}

    def apply(self, inputs: Inputs) -> set[int]:
        """Before garbage is collected. Return the sections of our own routines."""
        for substitution in self.substitutions:
            substitution.apply(inputs)
        if self.packing:
            self.packing.redirect(inputs)
        labels = {each.name for each in self.objects}
        own = (file for file in inputs.objects if file.label in labels)
        return {section.id for file in own for section in sections_of(inputs.graph, file)}

    def layout_steps(self, inputs: Inputs, target: Target) -> list[tuple[str, Callable[[], bool]]]:
        return (
            [("the packed data", self.packing.layout_step(inputs, target))] if self.packing else []
        )

    def report(self, savings: Savings) -> None:
        """A trial link may have fewer techniques than made these choices."""
        for technique, count in self.saved:
            if technique in savings.bytes:
                savings.saved(technique, count)
        for technique, reason in self.obstacles:
            if technique in savings.bytes:
                savings.stopped(technique, reason)

    def stopped(self, technique: str, reason: str) -> Choices:
        row = technique, reason
        return self if row in self.obstacles else replace(self, obstacles=(*self.obstacles, row))

    def saving(self, technique: str, count: int) -> Choices:
        return replace(self, saved=(*self.saved, (technique, count)))


class TrialLinker(Protocol):
    """Links the same inputs again into memory. Each method may raise `LinkError`."""

    def resolved(self, choices: Choices) -> Inputs:
        """As far as resolving, so that no section has changed."""

    def arranged(self, choices: Choices, techniques: tuple[str, ...] = ()) -> Inputs:
        """As far as arranging, so that what is live is known."""

    def program(self, choices: Choices) -> TrialProgram:
        """The whole link, with no code rewritten."""
