"""The limit on a search. It counts steps and never time, so every machine finds the same layout."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[float], None]

STEPS = 2_500_000_000
MOST_EFFORT = 1_000_000


class Budget:
    """Steps that may be spent. `progress` is told what fraction of them is gone."""

    def __init__(self, steps: int, progress: Progress | None = None) -> None:
        self.steps = steps
        self.left = steps
        self.progress = progress
        self.parent: Budget | None = None

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.parent:
            self.parent.spend(steps)
        elif self.progress:
            self.progress(min(1, 1 - self.left / max(self.steps, 1)))

    def share(self, steps: int) -> "Budget":
        """Set a lower limit for one part of the work, which is still charged here."""
        part = Budget(min(steps, self.left))
        part.parent = self
        return part
