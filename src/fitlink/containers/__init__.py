"""The containers that carry GPU code: HIP offload bundles and CUDA fatbins.

for entry in containers.read("libkernels.so"):
    print(entry.target, entry.size)
containers.extract("libkernels.so", "code/")
containers.create({"gfx942": "kernel.co"}, "kernel.hipfb")
containers.prune("libkernels.so", ["gfx942"], "pruned.so")
"""

from typing import TYPE_CHECKING

from fitlink.containers.entry import Cost, Entry, Origin, costs
from fitlink.containers.reading import extract, read
from fitlink.containers.writing import create

if TYPE_CHECKING:
    from fitlink.containers.pruning.jobs import Pruned, prune

__all__ = ["Cost", "Entry", "Origin", "Pruned", "costs", "create", "extract", "prune", "read"]


def __getattr__(name: str) -> object:
    """Pruning is imported on first use, so that a listing does not wait for it."""
    if name not in ("Pruned", "prune"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fitlink.containers.pruning import jobs

    return getattr(jobs, name)
