"""Placing items of known size in banked memories. This package knows nothing of plans or ELF.

model      the problem and its answer
solver     the order of attack, and the entry point
line       the problem restated on one line of addresses, in independent parts
packing    finding a fit, or the lowest peak: `greedy` first, then `search` over `bounds`
banks      the fewest bank conflicts
culprits   why nothing fits
free       the runs of bytes that a layout leaves
aie        AI Engine tiles
checker    an independent judge of every layout
"""

from fitlink.placement.checker import check_layout
from fitlink.placement.model import Item, Layout, Problem, Region
from fitlink.placement.solver import solve

__all__ = ["Item", "Layout", "Problem", "Region", "check_layout", "solve"]
