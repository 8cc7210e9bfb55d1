"""Plans: what memory there is, and what must go in it."""

from fitlink.plan.loading import PlanSource, load_plan
from fitlink.plan.model import Buffer, Checksum, Memory, Plan, Stack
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
