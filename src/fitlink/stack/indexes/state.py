"""The values at one point of a function: sums of multiples of unknowns, and a range for each.

A register equals its sum modulo the size of a word. So one comparison limits every value that was
made from the same unknown, before it or after it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from math import gcd
from typing import NamedTuple, TypeAlias

from fitlink.stack.frames.operations import signed
from fitlink.stack.machines.index_forms import Test

Interval: TypeAlias = tuple[int, int]  # The least and the most.
# The first unknowns are the stack pointer on entry, and then the arguments in registers.
FRAME, FIRST_ARGUMENT = 0, 1


class Sum(NamedTuple):
    constant: int
    terms: tuple[tuple[int, int], ...] = ()  # Each unknown, and its factor.

    def stride(self) -> int:
        return gcd(*(factor for _, factor in self.terms))

    def without(self, unknown: int) -> Sum:
        return Sum(self.constant, tuple(one for one in self.terms if one[0] != unknown))

    def factor(self, unknown: int) -> int:
        return dict(self.terms).get(unknown, 0)


class Cell(NamedTuple):
    """Bytes of the frame, or a counter."""

    offset: int
    size: int
    is_in_frame: bool


Location: TypeAlias = str | Cell


def alone(unknown: int) -> Sum:
    return Sum(0, ((unknown, 1),))


def hull(intervals: Iterable[Interval]) -> Interval:
    lows, highs = zip(*intervals, strict=True)
    return min(lows), max(highs)


def of_width(size: int, *, is_signed: bool) -> Interval:
    least = -(1 << 8 * size - 1) if is_signed else 0
    return least, least + (1 << 8 * size) - 1


class State:
    def __init__(self, word: int) -> None:
        self.word, self.modulus = word, 1 << 8 * word
        self.anything = of_width(word, is_signed=True)
        self.values: dict[Location, Sum] = {}
        self.ranges: dict[int, Interval] = {}
        self.loops: tuple[int, ...] = ()  # For each that was entered, the unknown of its turns.
        self.passed: frozenset[Hashable] = frozenset()  # The tests of loops that did not end them.

    def copy(self) -> State:
        other = State(self.word)
        other.values, other.ranges = self.values.copy(), self.ranges.copy()
        other.loops, other.passed = self.loops, self.passed
        return other

    def add(self, left: Sum, right: Sum, factor: int = 1) -> Sum:
        bits = 8 * self.word
        constant = signed((left.constant + factor * right.constant) % self.modulus, bits)
        if not right.terms:
            return Sum(constant, left.terms)
        terms = dict(left.terms)
        for unknown, times in right.terms:
            terms[unknown] = signed((terms.get(unknown, 0) + factor * times) % self.modulus, bits)
        return Sum(constant, tuple(sorted(one for one in terms.items() if one[1])))

    def interval(self, value: Sum) -> Interval:
        low = high = value.constant
        for unknown, factor in value.terms:
            least, most = self.ranges.get(unknown, self.anything)
            low += factor * (least if factor > 0 else most)
            high += factor * (most if factor > 0 else least)
        return low, high

    def is_anything(self, interval: Interval) -> bool:
        return interval[1] - interval[0] >= self.modulus - 1

    def read_as(self, value: Sum, *, is_signed: bool) -> Interval:
        """The range of a register that holds a value."""
        whole, (low, high) = of_width(self.word, is_signed=is_signed), self.interval(value)
        shift = (low - whole[0]) // self.modulus * self.modulus
        return (low - shift, high - shift) if high - shift <= whole[1] else whole

    def set_range(self, unknown: int, interval: Interval) -> Sum:
        if self.is_anything(interval):
            self.ranges.pop(unknown, None)
        else:
            self.ranges[unknown] = interval
        return alone(unknown)

    def limit(self, value: Sum, least: int, most: int) -> None:
        """Learn that a value lies in a range. One that it cannot lie in teaches nothing."""
        low, high = self.interval(value)
        if self.is_anything((low, high)):
            unknown = value.terms[0][0]
            if value.terms == ((unknown, 1),) and unknown != FRAME and least <= most:
                self.set_range(unknown, (least - value.constant, most - value.constant))
            return
        shift = -((most - low) // self.modulus) * self.modulus
        least, most = least + shift, most + shift
        if least > min(high, most) or least + self.modulus <= high:
            return
        for unknown, factor in value.terms:
            rest = self.interval(value.without(unknown))
            ends = (least - rest[1], most - rest[0])[:: 1 if factor > 0 else -1]
            old = self.ranges[unknown]
            new = max(old[0], -(-ends[0] // factor)), min(old[1], ends[1] // factor)
            self.ranges[unknown] = new if new[0] <= new[1] else old

    def assume(self, left: Sum, test: Test, right: Sum) -> None:
        left, right = (right, left) if test.is_swapped else (left, right)
        if test.relation == "!=":
            difference = self.add(left, right, -1)
            least, most = self.read_as(difference, is_signed=True)
            self.limit(difference, least + (least == 0), most - (most == 0))
        elif test.relation == "==":
            for one, other in ((left, right), (right, left)):
                self.limit(one, *self.interval(other))
        else:
            gap, is_signed = test.relation == "<", test.is_signed
            least = self.read_as(left, is_signed=is_signed)[0]
            most = self.read_as(right, is_signed=is_signed)[1]
            self.limit(left, least, most - gap)
            self.limit(right, least + gap, most)
