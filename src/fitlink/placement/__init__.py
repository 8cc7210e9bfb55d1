"""Placing items of known size in banked memories. This package knows nothing of plans or ELF.

model          the problem and its answer
solver         the entry point, and the order of the steps
validation     refusing a problem that makes no sense
budget         the steps that a search may take
parts          dividing the problem into parts that can be solved alone
line, table    a part restated on one line of addresses, and as rows for compiled code
packing        finding a fit, or the lowest peak: `greedy` first, then `search` over `bounds`
blocks         joining pieces, to make a hard fit smaller
arenas         the same question as ML runtimes ask it
banks          the fewest bank conflicts
infeasibility  why nothing fits
free           the runs of bytes that a layout leaves
aie            AI Engine tiles
checker        an independent check of every layout
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.placement.checker import check_layout
    from fitlink.placement.model import BankedRegion, Item, PlacementProblem, Solution
    from fitlink.placement.solver import solve

__all__ = ["BankedRegion", "Item", "PlacementProblem", "Solution", "check_layout", "solve"]


def __getattr__(name: str) -> object:
    """These are imported on first use, since reading a plan needs only `aie`."""
    if name not in __all__:
        raise AttributeError(f"module 'fitlink.placement' has no attribute {name!r}")
    module = {"check_layout": "checker", "solve": "solver"}.get(name, "model")
    return getattr(__import__(f"{__name__}.{module}", fromlist=[name]), name)
