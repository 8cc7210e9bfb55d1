"""Puts bytes, and trees of device modules, into host programs.

embed("weights.bin", "weights.o", symbol="weights")

host = build(host_source, "c")
host.imports.append(build(kernel_source, "amdgpu -mcpu=gfx942"))
save(host, "model.so")
load("model.so").imports[0].payload
"""

from fitlink.pack.building import Target, build, register_builder
from fitlink.pack.forms import embed
from fitlink.pack.layouts import serialize
from fitlink.pack.libraries import load, save
from fitlink.pack.module import HOST, Module

__all__ = [
    "HOST",
    "Module",
    "Target",
    "build",
    "embed",
    "load",
    "register_builder",
    "save",
    "serialize",
]
