"""Plans: what memory there is, and what must go in it."""

from fitlink.plan.loading import PlanSource, load_plan
from fitlink.plan.model import Buffer, Memory, Plan, Stack

__all__ = ["Buffer", "Memory", "Plan", "PlanSource", "Stack", "load_plan"]
