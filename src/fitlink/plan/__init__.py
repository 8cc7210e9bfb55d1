"""Plans: what memory there is, and what must go in it.

model, values         a plan as Python objects, and reading each kind of value
loading, spreadsheet  from TOML or JSON, and from CSV
translation, placing  to the solver's problem, and `fitlink.place`
views                 a layout as one processor sees it
reports, scripts      a layout for people and programs, and for other linkers
planner               a plan's part in a link, for which the rest are:
adaptation            the plan, once the processor is known
blocks                the layout when there is no script
pins                  output sections as the solver's items, and back
"""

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
