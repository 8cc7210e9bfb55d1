"""Outlining: a run of instructions that occurs several times becomes a helper, which is called.

A run that ends in a call needs no return: the helper jumps to the callee, which returns straight to
the caller. A springboard is such a helper with only the jump, put where short calls reach it.

Repeats are found by sorting places into classes by their first token, then splitting each class by
the next, for as long as two stay together. The most profitable is taken first. Taking one can only
lower the others' profits, so each is checked again when it comes to the top.
"""

from bisect import bisect_left
from heapq import heappop, heappush

import cython
from cython.cimports.fitlink.native.types import i64, u32
from cython.cimports.fitlink.shrink.code import items
from cython.cimports.fitlink.shrink.code.items import Code, Form, Item, target_of
from cython.cimports.fitlink.shrink.code.machine import Machine
from cython.cimports.fitlink.shrink.code.program import Program

from fitlink.shrink.code.sharing import replace_run

LONGEST_RUN = cython.declare(i64, 48)  # In instructions.
LONG_CALL = cython.declare(i64, 4)
SHORT_CALL = cython.declare(i64, 2)
SHORT_REACH = cython.declare(i64, 1900)  # Of a short call, less room for helpers that come later.


def outline(program: Program, runs: bool, springboards: bool) -> None:
    for number, group in enumerate(program.groups):
        if any([code.items for code in group]):
            program.measure(group)
            Outliner(program, number).run(runs, springboards)


@cython.final
@cython.cclass
class Plan:
    """One helper that could be made."""

    starts: list[int]  # Of the runs that it would replace.
    link: u32
    gain: i64
    position: i64  # Where it should go for short calls to reach it, or -1.


@cython.final
@cython.cclass
class Outliner:
    program: Program
    machine: Machine
    number: i64
    line: list[Item]  # The items that may be moved, with `gap` wherever a run must end.
    gap: Item
    queue: list[tuple[int, int, int, list[int]]]
    may_insert: cython.bint  # Whether helpers may go between the group's sections.
    after: dict[Code, list[Code]]  # The helpers that follow each.
    ends: list[tuple[int, Code]]  # The sections that may have helpers after them, by position.

    def __init__(self, program: Program, number: i64) -> None:
        self.program, self.machine, self.number = program, program.machine, number
        self.may_insert = self.machine.spare_link != 0
        self.line, self.queue, self.after, self.ends = [], [], {}, []
        self.gap = Item(program.groups[number][0], 0, b"", items.PADDING)
        code: Code
        item: Item
        tied = program.tied(number)
        for index, code in enumerate(program.groups[number]):
            for item in code.items:
                if item.flags & items.REMOVED:
                    continue
                if item.flags & items.LABEL:
                    self.line.append(self.gap)
                is_movable = self.may_move(item)
                self.line.append(item if is_movable else self.gap)
                if is_movable and item.kind == items.CALL:
                    self.line.append(self.gap)
                elif not is_movable and item.flags & items.CONDITIONAL:
                    self.drop_block()
            self.line.append(self.gap)
            if code.items and index not in tied:
                self.ends.append((cython.cast(Item, code.items[-1]).position, code))

    @cython.cfunc
    def may_move(self, item: Item) -> cython.bint:
        machine = self.machine
        if not item.token or item.flags & (items.IN_LOOP | items.NEW):
            return False
        if item.kind == items.CALL:
            # A call within a section may be a far jump, or a subroutine that shares its frame.
            is_function = item.target is None or item.target.flags & items.ENTRY
            is_plain = item.shape.kills == machine.link and not item.flags & items.CONDITIONAL
            return machine.has_far_jumps and is_plain and is_function and bool(item.forms)
        moves_stack: cython.bint = item.shape.writes & machine.stack_pointer
        return item.kind in (items.PLAIN, items.LOAD) and not moves_stack

    @cython.cfunc
    def drop_block(self) -> None:
        """A conditional block moves whole or not at all. Its last item has just been refused."""
        at: i64 = len(self.line) - 2
        item: Item
        while self.line[at] is not self.gap:
            item, self.line[at] = self.line[at], self.gap
            if not item.flags & items.CONDITIONAL:
                break
            at -= 1

    def run(self, runs: bool, springboards: bool) -> None:
        if not self.ends:
            return
        self.find_repeats(LONGEST_RUN if runs else 1, runs, springboards and self.may_insert)
        while self.queue:
            _, order, length, starts = heappop(self.queue)
            plan = self.best_plan(starts, length)
            if plan is None:
                continue
            if not self.queue or plan.gain >= -self.queue[0][0]:
                self.carry_out(plan, length)
            heappush(self.queue, (-plan.gain, order, length, starts))
        group = self.program.groups[self.number]
        group[:] = [each for code in group for each in (code, *self.after.get(code, ()))]

    # Finding repeats

    @cython.cfunc
    def find_repeats(self, longest: i64, runs: cython.bint, springboards: cython.bint) -> None:
        item: Item
        starts = []
        for at in range(len(self.line)):
            item = self.line[at]
            if item.token and not item.flags & items.CONDITIONAL:
                starts.append(at)
        classes = self.split(starts, 0)
        length: i64 = 1
        while classes:
            longer: list[list[int]] = []
            for members in classes:
                parts = self.split(members, length) if length < longest else []
                longer += parts
                item = self.line[members[0]]
                is_wanted = springboards if item.kind == items.CALL else runs
                if is_wanted and not self.is_outdone(members, parts, length):
                    plan = self.best_plan(members, length)
                    if plan is not None:
                        heappush(self.queue, (-plan.gain, len(self.queue), length, members))
            classes, length = longer, length + 1

    @cython.cfunc
    def split(self, members: list[int], length: i64) -> list[list[int]]:
        """The classes of two or more that agree in one more token."""
        parts: dict[int, list[int]] = {}
        start: i64
        for start in members:
            item: Item = self.line[start + length]
            if item.token:
                parts.setdefault(item.token, []).append(start)
        return [part for part in parts.values() if len(part) > 1]

    @cython.cfunc
    def is_outdone(self, members: list[int], parts: list[list[int]], length: i64) -> cython.bint:
        """Whether the same places all go on alike, with an instruction that any helper may hold."""
        if len(parts) != 1 or len(parts[0]) != len(members):
            return False
        item: Item = self.line[members[0] + length]
        links: u32 = self.machine.link | self.machine.spare_link
        is_simple = item.kind == items.PLAIN and not (item.shape.reads | item.shape.writes) & links
        return is_simple and not item.shape.covers and members[1] - members[0] > length

    # Choosing

    @cython.cfunc
    def best_plan(self, starts: list[int], length: i64) -> Plan | None:
        starts[:] = [start for start in starts if self.is_intact(start, length)]
        if len(starts) < 2:
            return None
        machine = self.machine
        body = self.line[starts[0] : starts[0] + length]
        last: Item = body[-1]
        used: u32 = 0
        size: i64 = 0
        constants: i64 = 0
        item: Item
        for item in body:
            size += item.cost
            constants += target_of(item).size if item.kind == items.LOAD else 0
            used |= item.shape.reads | item.shape.writes if item.kind != items.CALL else 0
        if last.kind != items.CALL:
            size += 2 if last.home.has_short_forms else 4
        best: Plan | None = None
        link: u32
        for link in (machine.link, machine.spare_link if last.kind != items.CALL else 0):
            if link and not used & link:
                plan = self.plan_with(link, starts, length)
                plan.gain -= size + constants + (1 if constants else 0)
                if plan.gain > (0 if best is None else best.gain):
                    best = plan
        return best

    @cython.cfunc
    def is_intact(self, start: i64, length: i64) -> cython.bint:
        item: Item
        for at in range(start, start + length):
            item = self.line[at]
            if not item.token:
                return False
        item = self.line[start + length]
        return not item.flags & items.CONDITIONAL

    @cython.cfunc
    def plan_with(self, link: u32, starts: list[int], length: i64) -> Plan:
        plan = Plan()
        plan.link, plan.starts, plan.position = link, [], -1
        usable: list[int] = []
        savings: list[int] = []  # Of each, with a long call.
        end: i64 = 0
        start: i64
        item: Item
        for start in starts:
            item = self.line[start]
            is_saving = link == self.machine.link and item.flags & items.SAVING
            if start >= end and not (item.busy | item.home.reserved) & link and not is_saving:
                usable.append(start)
                savings.append(self.size_of(start, length) - LONG_CALL)
                end = start + length
        first, last = self.densest(link, usable, savings)
        if first < last:
            plan.position = (
                self.position_of(usable[first]) + self.position_of(usable[last - 1])
            ) // 2
            plan.position = self.end_near(plan.position)[0]
        for i in range(len(usable)):
            saving: i64 = savings[i]
            if first < last and abs(self.position_of(usable[i]) - plan.position) < SHORT_REACH:
                saving += LONG_CALL - SHORT_CALL
            if saving >= 2:
                plan.starts.append(usable[i])
                plan.gain += saving
        return plan

    @cython.cfunc
    def size_of(self, start: i64, length: i64) -> i64:
        """What taking a run out saves, with a share of the constants that it loads."""
        size: i64 = 0
        item: Item
        for at in range(start, start + length):
            item = self.line[at]
            size += self.program.likely_cost(item)
            if item.kind == items.LOAD and target_of(item).users == 1:
                size += target_of(item).size // 2
        return size

    @cython.cfunc
    def position_of(self, start: i64) -> i64:
        return cython.cast(Item, self.line[start]).position

    @cython.cfunc
    def densest(self, link: u32, starts: list[int], savings: list[int]) -> tuple[int, int]:
        """The most runs that short calls from them could all reach one helper, as a slice."""
        if not starts or not self.may_insert:
            return 0, 0
        first: Item = self.line[starts[0]]
        if len(self.machine.call_forms(link, first.home.has_short_forms)) < 2:
            return 0, 0
        counts = [0]
        for saving in savings:
            counts.append(counts[-1] + (saving + LONG_CALL > SHORT_CALL))
        best = (0, 0)
        low: i64 = 0
        for high in range(len(starts)):
            while self.position_of(starts[high]) - self.position_of(starts[low]) > 2 * SHORT_REACH:
                low += 1
            if counts[high + 1] - counts[low] > counts[best[1]] - counts[best[0]]:
                best = (low, high + 1)
        return best

    @cython.cfunc
    def end_near(self, position: i64) -> tuple[int, Code]:
        at = bisect_left(self.ends, (position,))
        if at == len(self.ends) or (
            at and position - self.ends[at - 1][0] < self.ends[at][0] - position
        ):
            at -= 1
        return self.ends[at]

    # Making a helper

    @cython.cfunc
    def carry_out(self, plan: Plan, length: i64) -> None:
        machine = self.machine
        body = self.line[plan.starts[0] : plan.starts[0] + length]
        first: Item = body[0]
        ends_in_call: cython.bint = cython.cast(Item, body[-1]).kind == items.CALL
        cause = "springboards" if first.kind == items.CALL else "outline"
        short = bool(first.home.has_short_forms)
        if not ends_in_call:
            body.append(Item(first.home, 0, machine.return_through(plan.link, short), items.RETURN))
        helper = self.program.add_helper(first.home, body, cause)
        helper.reserved = plan.link
        if ends_in_call:
            _call_to_jump(helper.items[length - 1], machine.jump_forms(short))
        for start in plan.starts:
            run = self.line[start : start + length]
            first = run[0]
            forms = machine.call_forms(plan.link, first.home.has_short_forms)
            # The return address keeps the line and the variables of the call that it stands for.
            stays = run[-1] if ends_in_call else first
            replace_run(run, stays, items.CALL, forms, helper.items[0], cause)
        host = self.end_near(plan.position)[1] if plan.position >= 0 else self.ends[-1][1]
        self.after.setdefault(host, []).append(helper)


@cython.cfunc
def _call_to_jump(call: Item, forms: tuple[Form, ...]) -> None:
    call.kind, call.forms, call.rows = items.JUMP, forms, call.rows[:1]
    call.flags |= items.NEW
    call.take_form(len(forms) - 1)
