"""The branches that test a register for zero and leave the flags alone.

A decoder gives them no relation, since they bound no index.
"""

from __future__ import annotations

from collections.abc import Callable

# The register's number, and whether the branch is taken if that is zero.
ZeroTest = tuple[int, bool] | None


def thumb(bits: int, size: int) -> ZeroTest:
    """`cbz` and `cbnz`."""
    return (bits & 7, not bits & 0x800) if size == 2 and bits & 0xF500 == 0xB100 else None


def riscv(bits: int, size: int) -> ZeroTest:
    """`c.beqz` and `c.bnez`."""
    is_test = size == 2 and bits & 0xC003 == 0xC001
    return (8 + (bits >> 7 & 7), not bits & 0x2000) if is_test else None


def aarch64(bits: int, size: int) -> ZeroTest:
    """`cbz` and `cbnz`."""
    is_test = size == 4 and bits & 0x7E00_0000 == 0x3400_0000 and bits & 31 != 31
    return (bits & 31, not bits & 1 << 24) if is_test else None


ZERO_TESTS: dict[str, Callable[[int, int], ZeroTest]] = {
    "thumb": thumb,
    "riscv": riscv,
    "aarch64": aarch64,
}
