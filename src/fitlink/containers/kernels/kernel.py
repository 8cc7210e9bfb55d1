"""One record for the kernels of both vendors."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from fitlink.containers.entry import Origin


class Kernel(NamedTuple):
    """A kernel compiled for one architecture. A figure that its vendor lacks is 0."""

    symbol: bytes
    code: int
    registers: int  # For each thread. On AMD's GPUs, the vector registers.
    shared: int  # Static bytes for each block.
    stack: int  # Bytes for each thread, which AMD calls scratch.
    stack_is_bounded: bool  # If not, `stack` is only the least that it needs.
    spills: int  # NVIDIA counts the instructions that spill or refill, and AMD the registers.
    spills_are_counted: bool = True  # If not, it may spill although `spills` is 0.
    scalar_registers: int = 0
    accumulator_registers: int = 0
    local: int = 0
    constant: int = 0
    architecture: str = ""
    origin: Origin = Origin("")


class Kernels(NamedTuple):
    found: list[Kernel]
    unmeasured: Counter[str]  # The entries that record no figures, such as PTX, by architecture.
