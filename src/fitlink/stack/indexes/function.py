"""The range of each address and argument in one function.

The blocks are read in order, each once in a round. At the head of a loop, a value is taken to stay
the same, or else to move by one step in each turn, or else to vary within a range. A round checks
that against the ways back to the head, and what fails is weakened for the next. Only a round in
which nothing failed gives results.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from fitlink.stack.frames.functions import Functions
from fitlink.stack.frames.summary import Key, Summary
from fitlink.stack.indexes.state import Cell, Interval, Location, State, Sum, alone, hull
from fitlink.stack.indexes.steps import Findings, Steps
from fitlink.stack.machines.index_forms import INDEX_FORMS

MOST_ROUNDS, NARROWINGS, MOST_BLOCKS = 24, 2, 400
# A range that grows is widened by this much, and after so many times it is anything.
WIDENING, MOST_WIDENINGS = 1 << 20, 3


class Head(NamedTuple):
    """A loop's head in one round."""

    state: State
    turns: int
    earlier: set[int]  # The unknowns that do not change in the loop.
    entering: dict[int, Interval]  # The range that each of its own unknowns starts in.
    returns: list[State]

    def is_nested(self) -> bool:
        """Whether each way back has passed all the loops and tests that the way in has."""
        loops, passed = set(self.state.loops) - {self.turns}, self.state.passed
        return all(loops <= set(one.loops) and passed <= one.passed for one in self.returns)


def ordered(summary: Summary) -> list[Key]:
    """Reverse postorder, in which only the way back to a loop's head goes backwards."""
    entry = next(iter(summary.blocks))
    order: list[Key] = []
    seen, path = {entry}, [(entry, iter(summary.blocks[entry].exits))]
    while path:
        fresh = next((key for _, key in path[-1][1] if key not in seen), None)
        if fresh is None:
            order.append(path.pop()[0])
        else:
            seen.add(fresh)
            path.append((fresh, iter(summary.blocks[fresh].exits)))
    return order[::-1]


def is_plain(functions: Functions, summary: Summary) -> bool:
    """Whether every path and every store is seen."""
    if functions.listing.program.cpu.decoder not in INDEX_FORMS:
        return False
    is_odd = any(block.is_hidden for block in summary.blocks.values())
    is_odd |= any(problem.kind != "frame" for problem in summary.problems)
    return not is_odd and 0 < len(summary.blocks) <= MOST_BLOCKS


def find_ranges(
    functions: Functions,
    start: int,
    arguments: Sequence[Interval | None],
    counter: Callable[[Cell], Interval | None],
) -> Findings | None:
    """`counter` gives the range of a variable that nothing else changes between calls."""
    if not is_plain(functions, functions[start]):
        return None
    return Rounds(Steps(functions, start, arguments, counter)).run()


class Rounds:
    def __init__(self, steps: Steps) -> None:
        self.steps, self.order = steps, ordered(steps.summary)
        position = {key: number for number, key in enumerate(self.order)}
        ways = ((key, to) for key in self.order for _, to in steps.summary.blocks[key].exits)
        # By head: how far each location moves in a turn, or None if that varies.
        self.moves: dict[Key, dict[Location, int | None]] = {
            to: {} for key, to in ways if position[to] <= position[key]
        }
        self.assumed: dict[int, Interval] = {}
        # For a loop with a second way in: the ranges that do not hold on that way.
        self.unranged: dict[Key, set[int]] = {}
        self.widenings: dict[int, int] = {}
        self.heads: dict[Key, Head] = {}

    def run(self) -> Findings | None:
        found, narrowings = None, 0
        for _ in range(MOST_ROUNDS):
            escaped = self.steps.frame_escapes
            self.read_blocks()
            heads = self.heads.items()
            if self.steps.has_lost_its_way or not all(head.is_nested() for _, head in heads):
                return None
            failures = [self.weaken(key, head) for key, head in heads]
            if any(failures) or escaped != self.steps.frame_escapes:
                if found:
                    break
                continue
            found = self.steps.findings
            needed = {one: both for key, head in heads for one, both in self.needed(key, head)}
            if narrowings == NARROWINGS or needed.items() <= self.assumed.items():
                break
            self.assumed, narrowings = needed, narrowings + 1
        return found

    def read_blocks(self) -> None:
        self.heads, arriving = {}, {self.order[0]: [self.steps.begin()]}
        for key in self.order:
            if key not in arriving:
                return
            state = self.merge(key, arriving.pop(key))
            if key in self.moves:
                self.heads[key] = self.enter_loop(key, state)
            for following, after in self.steps.read_block(key, state.copy()):
                head = self.heads.get(following)
                (head.returns if head else arriving.setdefault(following, [])).append(after)

    def merge(self, key: Key, states: list[State]) -> State:
        merged, *others = states
        if not others:
            return merged
        first, merged = merged, State(merged.word)
        merged.loops = tuple(one for one in first.loops if all(one in to.loops for to in others))
        merged.passed = first.passed.intersection(*(one.passed for one in others))
        for unknown in first.ranges:
            merged.set_range(unknown, hull(one.ranges.get(unknown, one.anything) for one in states))
        for location in {location: None for one in states for location in one.values}:
            values = [one.values[location] for one in states if location in one.values]
            if len(values) < len(states):
                self.steps.lose(states[0], values)
            elif values.count(values[0]) == len(values):
                merged.values[location] = values[0]
            else:
                merged.values[location] = self.either(merged, (key, location), states, values)
        return merged

    def either(self, merged: State, name: Hashable, states: list[State], values: list[Sum]) -> Sum:
        """A pointer that the values share is kept, and the rest becomes one unknown."""
        shared = set(values[0].terms).intersection(*(one.terms for one in values))
        common = Sum(0, tuple(sorted(one for one in shared if one[0] not in merged.ranges)))
        rests = [merged.add(value, common, -1) for value in values]
        for state, rest in zip(states, rests, strict=True):
            self.steps.lose(state, [rest])
        interval = hull(map(State.interval, states, rests))
        return merged.add(common, merged.set_range(self.steps.unknown(name), interval))

    # Loops

    def enter_loop(self, key: Key, state: State) -> Head:
        turns = self.steps.unknown((key, "turns"))
        earlier = {unknown for value in state.values.values() for unknown, _ in value.terms}
        entering = {turns: (0, 0)}
        for unknown in self.unranged.get(key, ()):
            state.ranges.pop(unknown, None)
        for location, move in self.moves[key].items():
            value = state.values.get(location)
            if value is not None and move is not None:
                state.values[location] = state.add(value, alone(turns), move)
            elif value is not None:
                self.steps.lose(state, [value])
                unknown = self.steps.unknown((key, "varies", location))
                entering[unknown], state.values[location] = state.interval(value), alone(unknown)
        for unknown, interval in entering.items():
            state.set_range(unknown, hull([interval, self.assumed.get(unknown, interval)]))
        state.loops += (turns,)
        return Head(state, turns, earlier, entering, [])

    def weaken(self, key: Key, head: Head) -> bool:
        """Whether anything that was taken to hold at a loop's head has failed."""
        moves, before = self.moves[key], self.moves[key].copy()
        for state in head.returns:
            for location, value in head.state.values.items():
                move, last = moves.get(location, 0), state.values.get(location)
                moved = last and state.add(last, value, -1)
                if move is not None and moved != Sum(move):
                    is_step = moved and not moved.terms and location not in moves
                    moves[location] = moved.constant if moved and is_step else None
            lost = (one for at, one in state.values.items() if moves.get(at, 0) is None)
            gained = (state.values[at] for at in state.values.keys() - head.state.values.keys())
            self.steps.lose(state, [*lost, *gained])
        broken = {
            test
            for test, (turns, end) in self.steps.ends.items()
            if turns == head.turns
            and not (
                all(test in one.passed for one in head.returns)
                and all(unknown in head.earlier for unknown, _ in end.terms)
            )
        }
        self.steps.distrusted |= broken
        unranged = {
            unknown
            for state in head.returns
            if head.turns not in state.loops
            for unknown, held in head.state.ranges.items()
            if hull([held, state.interval(alone(unknown))]) != held
        }.difference(head.entering)
        self.unranged.setdefault(key, set()).update(unranged)
        is_weaker = bool(broken or unranged) or moves != before
        return is_weaker or self.widen(head, self.needed(key, head))

    def needed(self, key: Key, head: Head) -> Iterator[tuple[int, Interval]]:
        """The range of each of a head's own unknowns, on the way in and on the ways back."""
        varying = (at for at, move in self.moves[key].items() if move is None)
        locations = {self.steps.unknown((key, "varies", at)): at for at in varying}
        for unknown, interval in head.entering.items():
            intervals = [interval]
            for state in head.returns:
                value: Sum | None = Sum(1, ((unknown, 1),))
                if unknown != head.turns:
                    value = state.values.get(locations[unknown])
                intervals.append(state.interval(value) if value else state.anything)
            yield unknown, hull(intervals)

    def widen(self, head: Head, needed: Iterable[tuple[int, Interval]]) -> bool:
        has_grown = False
        for unknown, (low, high) in needed:
            least, most = head.state.ranges.get(unknown, (low, high))
            if least <= low and high <= most:
                continue
            has_grown, self.widenings[unknown] = True, self.widenings.get(unknown, 0) + 1
            least = least if least <= low else low - WIDENING
            most = most if high <= most else high + WIDENING
            is_lost = self.widenings[unknown] > MOST_WIDENINGS
            self.assumed[unknown] = head.state.anything if is_lost else (least, most)
        return has_grown
