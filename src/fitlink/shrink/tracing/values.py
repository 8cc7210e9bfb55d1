"""What registers and the stack frame hold at one point of a function.

A value is a small set of possibilities, and a register or slot that is absent may hold anything.
Once the address of a part of the frame has escaped, any call or any store through an unknown
pointer may change that part. The saved return address divides the frame in two, since no object
spans it: below are the locals and above are the arguments, both of unknown sizes.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from fitlink.stack.frames.operations import SP, Decoder, Operand, signed

MOST_POSSIBILITIES = 256
MOST_OPERANDS = 4  # Of those in a sum, so that a loop's counter soon becomes unknown.
STACK_ARGUMENTS = 8
ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "&": operator.and_,
    "|": operator.or_,
    "<<": lambda value, count: value << count,
    ">>": lambda value, count: value >> count,
    "extend": signed,
    "truncate": lambda value, bits: value % (1 << bits),
}

Location: TypeAlias = str | int  # A register, or an offset from the stack pointer at entry.


@dataclass(frozen=True, slots=True)
class Argument:
    """What a location held when the function was entered."""

    location: Location


@dataclass(frozen=True, slots=True)
class InFrame:
    """An address, as an offset from the stack pointer at entry."""

    offset: int


Possibility: TypeAlias = int | Argument | InFrame
Value: TypeAlias = frozenset[Possibility] | None


def calculate(left: int, name: str, right: int, bits: int) -> int | None:
    """CPUs differ on shifts by the whole word or more."""
    if name in ("<<", ">>") and right >= bits:
        return None
    return ARITHMETIC[name](left, right) % (1 << bits)


def only(value: Value) -> Possibility | None:
    return next(iter(value)) if value and len(value) == 1 else None


class State:
    def __init__(self, machine: Decoder, *, is_lost: bool = False) -> None:
        """The state at a function's entry, or one in which nothing is known."""
        self.machine = machine
        self.values: dict[Location, frozenset[Possibility]] = {}
        self.escaped: frozenset[int] = frozenset()  # The offsets whose addresses have.
        self.is_lost = is_lost  # Any address in the frame may have.
        self.return_slot: int | None = None
        if not is_lost:
            slots = range(0, STACK_ARGUMENTS * machine.word, machine.word)
            locations: list[Location] = [*machine.arguments, machine.link, *slots]
            self.values = {location: frozenset([Argument(location)]) for location in locations}
            self.values[SP] = frozenset([InFrame(0)])

    def copy(self) -> State:
        other = State(self.machine, is_lost=True)
        other.values, other.escaped = self.values.copy(), self.escaped
        other.is_lost, other.return_slot = self.is_lost, self.return_slot
        return other

    def get(self, operand: Operand) -> Value:
        if isinstance(operand, int):
            return frozenset([operand % (1 << 8 * self.machine.word)])
        return self.values.get(operand)

    def set(self, location: Location, value: Value) -> None:
        if value is None:
            self.values.pop(location, None)
            self.is_lost |= location == SP
        else:
            self.values[location] = value

    def argument(self, location: Location) -> Value:
        """What a function that was called here would find at a location."""
        if isinstance(location, str):
            return self.values.get(location)
        pointer = only(self.values.get(SP))
        return self.values.get(pointer.offset + location) if isinstance(pointer, InFrame) else None

    def join(self, other: State) -> bool:
        """Take in another way of getting here, and say whether that changed anything."""
        before = self.escaped, self.is_lost, self.return_slot
        has_changed = False
        for location in self.values.keys() | other.values.keys():
            ours, theirs = self.values.get(location), other.values.get(location)
            if ours is theirs or ours == theirs:
                continue
            if ours and theirs and len(ours | theirs) <= MOST_POSSIBILITIES:
                self.values[location] = ours | theirs
            else:
                self.escape([ours, theirs])
                self.set(location, None)
            has_changed |= self.values.get(location) != ours
        self.escaped |= other.escaped
        self.is_lost |= other.is_lost
        if self.return_slot != other.return_slot:
            self.return_slot = None
        return has_changed or before != (self.escaped, self.is_lost, self.return_slot)

    def escape(self, values: Iterable[Value]) -> None:
        found = (each for value in values if value for each in value)
        self.escaped |= {each.offset for each in found if isinstance(each, InFrame)}

    def lose(self, values: Iterable[Value]) -> None:
        """An address that had something unknown added to it may be anywhere in the frame."""
        self.is_lost |= any(
            isinstance(each, InFrame) for value in values if value for each in value
        )

    def forget_exposed(self) -> None:
        """After a call, or a store to somewhere unknown."""
        slots = {each: value for each, value in self.values.items() if isinstance(each, int)}
        self.escape(slots.values())  # A slot may be an argument, or be read through a pointer.
        for slot in slots:
            if self.is_lost or any(self._reaches(offset, slot) for offset in self.escaped):
                del self.values[slot]

    def _reaches(self, pointer: int, slot: int) -> bool:
        if self.return_slot is None:
            return True
        return slot > self.return_slot if pointer > self.return_slot else slot < self.return_slot

    def compute(self, left: Value, name: str, right: Value) -> Value:
        if left and right and name == "either":
            return left | right
        if left and right and len(left) * len(right) <= MOST_OPERANDS:
            results = [self._combine(one, name, other) for one in left for other in right]
            if None not in results:
                return frozenset(each for each in results if each is not None)
        self.lose([left, right])
        return None

    def _combine(self, left: Possibility, name: str, right: Possibility) -> Possibility | None:
        bits = 8 * self.machine.word
        if name == "+" and (left == 0 or isinstance(right, InFrame)):
            left, right = right, left
        if name == "+" and right == 0:
            return left
        if not isinstance(right, int) or isinstance(left, Argument):
            return None
        if isinstance(left, int):
            return calculate(left, name, right, bits)
        if name not in ("+", "-"):
            return None
        return InFrame(ARITHMETIC[name](left.offset, signed(right, bits)))

    def store(self, address: Value, size: int, value: Value) -> None:
        place, word = only(address), self.machine.word
        if not isinstance(place, InFrame):
            self.escape([address, value])
            self.forget_exposed()
            return
        for slot in range(place.offset - word + 1, place.offset + size):
            self.values.pop(slot, None)
        if size != word:
            self.escape([value])
            return
        self.set(place.offset, value)
        if self.return_slot is None and only(value) == Argument(self.machine.link):
            self.return_slot = place.offset
