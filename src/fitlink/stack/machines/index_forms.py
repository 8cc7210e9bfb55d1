"""What limits an index and is not in a decoder's operations, since no frame depends on it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

Division = Literal["remainder", "signed remainder", "quotient", "signed quotient", "high", "less"]


class Test(NamedTuple):
    """The left operand is below, at most, equal to, or unequal to the right one."""

    relation: Literal["<", "<=", "==", "!="]
    is_signed: bool = False
    is_swapped: bool = False

    def opposite(self) -> Test:
        if self.relation in ("==", "!="):
            return Test("!=" if self.relation == "==" else "==")
        return Test("<=" if self.relation == "<" else "<", self.is_signed, not self.is_swapped)


def with_opposites(tests: dict[int, Test]) -> dict[int, Test]:
    return tests | {code ^ 1: test.opposite() for code, test in tests.items()}


ARM_TESTS = with_opposites(
    {0: Test("=="), 3: Test("<"), 9: Test("<="), 11: Test("<", True), 13: Test("<=", True)}
)
RISCV_TESTS = with_opposites({0: Test("=="), 4: Test("<", True), 6: Test("<")})
# `udiv`, `sdiv`, `umull` and `mls`, with the second halfword above the first.
THUMB_DIVISIONS: dict[int, Division] = {
    0xF0_FBB0: "quotient",
    0xF0_FB90: "signed quotient",
    0x00_FBA0: "high",
    0x10_FB00: "less",
}
RISCV_DIVISIONS: dict[int, Division] = {0x200_7033: "remainder", 0x200_6033: "signed remainder"}


def thumb_test(bits: int, size: int) -> Test | None:
    """When a branch is taken, or the first instruction of an `it` block is carried out."""
    if bits & 0xFF00 == 0xBF00:
        return ARM_TESTS.get(bits >> 4 & 15)
    if size == 2:
        return ARM_TESTS.get(bits >> 8 & 15) if bits >> 12 == 0xD else None
    return ARM_TESTS.get(bits >> 6 & 15) if bits & 0xD000_F800 == 0x8000_F000 else None


def riscv_test(bits: int, size: int) -> Test | None:
    return RISCV_TESTS.get(bits >> 12 & 7) if size == 4 and bits & 0x7F == 0x63 else None


class IndexForms(NamedTuple):
    test: Callable[[int, int], Test | None]
    division: Callable[[int], Division | None]


INDEX_FORMS = {
    "thumb": IndexForms(thumb_test, lambda bits: THUMB_DIVISIONS.get(bits & 0xF0_FFF0)),
    "riscv": IndexForms(riscv_test, lambda bits: RISCV_DIVISIONS.get(bits & 0xFE00_707F)),
}
