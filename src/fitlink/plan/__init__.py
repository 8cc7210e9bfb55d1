"""Plans: what memory there is, and what must go in it."""

from typing import TYPE_CHECKING

from fitlink.plan.loading import PlanSource, load_plan
from fitlink.plan.model import Buffer, Checksum, Memory, Plan, Stack

if TYPE_CHECKING:
    from fitlink.plan.placing import Placement, place
    from fitlink.plan.translation import PlacedSection

__all__ = [
    "Buffer",
    "Checksum",
    "Memory",
    "PlacedSection",
    "Placement",
    "Plan",
    "PlanSource",
    "Stack",
    "load_plan",
    "place",
]


def __getattr__(name: str) -> object:
    """Placing is imported on first use, since a plan may hold only facts about the stack."""
    if name not in __all__:
        raise AttributeError(f"module 'fitlink.plan' has no attribute {name!r}")
    module = "translation" if name == "PlacedSection" else "placing"
    return getattr(__import__(f"{__name__}.{module}", fromlist=[name]), name)
