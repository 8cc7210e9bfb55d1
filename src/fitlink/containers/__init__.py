"""The containers that carry GPU code: HIP offload bundles and CUDA fatbins.

for entry in containers.read("libkernels.so"):
    print(entry.target, entry.size)
containers.extract("libkernels.so", "code/")
containers.create({"gfx942": "kernel.co"}, "kernel.hipfb")
"""

from fitlink.containers.entry import Cost, Entry, Origin, costs
from fitlink.containers.reading import extract, read
from fitlink.containers.writing import create

__all__ = ["Cost", "Entry", "Origin", "costs", "create", "extract", "read"]
