"""Placing items of known size in banked memories. This package knows nothing of plans or ELF.

model          the problem and its answer
solver         the entry point, and the order of the steps
line           the problem restated on one line of addresses, in independent parts
packing        finding a fit, or the lowest peak: `greedy` first, then `search` over `bounds`
banks          the fewest bank conflicts
infeasibility  why nothing fits
free           the runs of bytes that a layout leaves
aie            AI Engine tiles
checker        an independent check of every layout
"""

from fitlink.placement.checker import check_layout
from fitlink.placement.model import BankedRegion, Item, PlacementProblem, Solution
from fitlink.placement.solver import solve

__all__ = ["BankedRegion", "Item", "PlacementProblem", "Solution", "check_layout", "solve"]
