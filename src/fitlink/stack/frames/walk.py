"""Following every path through one function, to find its frame and the calls that it makes.

This is abstract interpretation. Paths that meet are merged only if their stack pointers are equal,
so the depth at each call is exact. A jump with a frame still on the stack is followed as part of
the function, wherever it leads: that covers fall-through, shared epilogues and cold parts.
"""

from __future__ import annotations

import heapq
import re
from collections.abc import Generator, Iterator
from typing import TypeAlias

import cython
from cython.cimports.fitlink.stack.frames.context import Context
from cython.cimports.fitlink.stack.frames.listing import Disassembly
from cython.cimports.fitlink.stack.frames.operations import (
    Assume,
    Branch,
    Call,
    Compute,
    Instruction,
    Jump,
    Signal,
    Stop,
    Trap,
)
from cython.cimports.fitlink.stack.frames.state import State, entry_state
from cython.cimports.fitlink.stack.frames.values import (
    Argument,
    Frame,
    Import,
    InFrame,
    ProcessStack,
    Status,
    TableEntry,
    is_foreign,
    members,
)

from fitlink.stack.frames import arm
from fitlink.stack.frames.hidden import hidden_state, instructions_of
from fitlink.stack.frames.idioms import array_size, is_resuming, unstack_own_frame
from fitlink.stack.frames.operations import (
    AS_ENTERED,
    OPPOSITES,
    PADDING,
    SAME_MODE,
    SAVED_STATUS,
    SP,
    Decoder,
    Operation,
)
from fitlink.stack.frames.summary import (
    UNKNOWN_DEPTH,
    Block,
    FrameProblem,
    Key,
    ProblemKind,
    Site,
    Store,
    Summary,
)
from fitlink.stack.frames.tables import switch_targets
from fitlink.stack.frames.values import IN_FRAME, Value
from fitlink.stack.program import Executable, Extent

# A walk asks for its callees' summaries by address, so that deep programs need no deep recursion.
Walking: TypeAlias = Generator[int, Summary, None]

# More depths than this at one address mean a loop that keeps pushing, unless it probes the stack.
MOST_DEPTHS = 32
MOST_PROBES = 4096
STACKED_ARGUMENTS = 2
EXCEPTION_RETURNS = 0xFFFF_FF00  # A Cortex-M leaves a handler by jumping to here or above.
# Helpers that do not keep the calling convention, and are followed as part of their caller.
HELPERS = ("__gnu_thumb1_case_", "__riscv_save_", "OUTLINED_FUNCTION_")
# Code with a name of its own that works on the frame of whoever jumps to it.
PART = re.compile(r"\.cold|^__riscv_restore_|^OUTLINED_FUNCTION_")
PERSONALITIES = ("__gxx_personality_v0", "__gcc_personality_v0", "rust_eh_personality")


@cython.final
@cython.cclass
class BlockFindings:
    """What the latest walk of one block found. It covers all that earlier walks did."""

    sites: list[Site]
    problems: list[FrameProblem]
    kept_on_return: list[set[str]]
    unresolved_jumps: list[State]
    switches: list[State]
    constants: set[int]
    stores: list[Store]
    last: int  # The address of the instruction that the walk has come to.
    exits: list[tuple[int, Key]]
    uses_other_stack: cython.bint
    # Since the stack pointer last moved: the address of a variable array, and its largest size.
    array: tuple[Value, int]
    # Whether that took an empty stack to a constant, and its problem if it was to a foreign word.
    has_new_stack: cython.bint
    foreign_switch: object

    def __init__(self) -> None:
        self.sites, self.problems, self.kept_on_return = [], [], []
        self.unresolved_jumps, self.switches, self.stores, self.exits = [], [], [], []
        self.constants, self.last, self.uses_other_stack = set(), 0, False
        self.array, self.has_new_stack, self.foreign_switch = (None, 0), False, None


@cython.final
@cython.cclass
class FunctionWalk:
    listing: Disassembly
    program: Executable
    machine: Decoder
    function: Extent
    context: Context
    summary: Summary
    unknown_callee: Summary
    states: dict[Key, State]
    depths_seen: dict[int, set[int]]
    pending: list[Key]
    queued: set[Key]
    findings: dict[Key, BlockFindings]
    reached: set[int]
    hidden: set[int]
    cases: dict[tuple[Value, int], list[int]]
    exit_modes: set[int]
    is_guessing: cython.bint  # Whether the depth of the code being walked is only a ceiling.
    # The block being walked.
    found: BlockFindings
    helper_link: int

    def __init__(self, listing: Disassembly, start: int) -> None:
        self.listing = listing
        self.program, self.machine = listing.program, listing.machine
        self.function = self.program.functions.get(start) or Extent(start, start, "")
        self.context = Context(self.program, self.machine)
        self.summary = Summary(frame=self.machine.pushed_by_call)
        self.unknown_callee = Summary(preserved=self.machine.preserved)
        self.states, self.depths_seen, self.findings = {}, {}, {}
        self.pending, self.queued, self.reached, self.hidden = [], set(), set(), set()
        self.exit_modes, self.cases = set(), {}
        self.found, self.helper_link, self.is_guessing = BlockFindings(), 0, False

    def run(self) -> Generator[int, Summary, Summary]:
        self.flow(self.function.start, entry_state(self.context))
        yield from self.drain()
        for address, state in self.hidden_blocks():
            self.is_guessing, self.helper_link = True, 0
            self.found = BlockFindings()
            self.hidden.add(address)
            self.flow(address, state)
            yield from self.drain()
        return self.summarize()

    @cython.cfunc
    def flow(self, address: int, state: State) -> None:
        depth = state.depth()
        is_inside = self.function.start <= address < self.function.end
        link = 0 if is_inside else self.helper_link
        key = (address, UNKNOWN_DEPTH if depth is None else depth, link)
        self.found.exits.append((self.found.last, key))
        known: State | None = self.states.get(key)
        if known is not None:
            if not known.absorb(state):
                return
        elif depth is not None and self.has_too_many_depths(address, depth):
            self.summary.problems.append(
                FrameProblem("frame", address, "a loop that moves the stack pointer")
            )
            self.found.exits.pop()
            state = state.copy()
            state.registers[SP] = IN_FRAME
            self.flow(address, state)
            return
        else:
            self.states[key] = known = state.copy()
            known.compared = None
        if key not in self.queued:
            self.queued.add(key)
            heapq.heappush(self.pending, key)

    @cython.cfunc
    def has_too_many_depths(self, address: int, depth: int) -> bool:
        depths = self.depths_seen.setdefault(address, set())
        depths.add(depth)
        if self.summary.problems:  # There is no bound now, and only the callees are wanted.
            return len(depths) > 1
        return len(depths) > (MOST_PROBES if self.context.probes_stack else MOST_DEPTHS)

    def drain(self) -> Walking:
        while self.pending:
            key = heapq.heappop(self.pending)
            self.queued.remove(key)
            self.found = self.findings[key] = BlockFindings()
            self.context.constants = self.found.constants
            self.context.stores = self.found.stores
            self.helper_link = key[2]
            state: State = self.states[key]
            yield from self.walk_block(key[0], state.copy())

    def walk_block(self, address: int, state: State) -> Walking:
        may_have_stopped = False
        while True:
            instruction: Instruction = self.listing.at(address)
            self.reached.add(address)
            self.found.last = self.context.address = address
            ways: cython.int = len(instruction.paths)
            for way in range(ways):
                path, is_last = instruction.paths[way], way == ways - 1
                fork: State = state if is_last else state.copy()
                for operation in path:
                    if self.change_data(operation, fork):
                        continue
                    if not (yield from self.transfer(instruction, operation, fork)):
                        if is_last:
                            return
                        break
                else:
                    if not is_last:
                        self.flow(instruction.end, fork)
            if path:
                may_have_stopped = isinstance(path[-1], Call | Trap)
            address = instruction.end
            if may_have_stopped and self.is_past_code(instruction.address, address):
                return
            if ways > 1 or address in self.listing.labels:
                if not (may_have_stopped and self.only_pads(address)):
                    self.flow(address, state)
                return

    @cython.cfunc
    def is_past_code(self, last: int, address: int) -> bool:
        """Whether nothing follows a call, which shows that it does not return."""
        function = self.program.code.at(last)
        if function is not None and address >= function.end:
            return function.start in self.program.sized or not self.program.code.at(address)
        return self.program.mode_at(address) == b"d" or not self.program.is_executable(address)

    def only_pads(self, address: int) -> bool:
        instruction = self.listing.at(address)
        return instruction.paths == PADDING and self.is_past_code(address, instruction.end)

    @cython.cfunc
    def change_data(self, operation: Operation, state: State) -> cython.bint:
        before = state.registers[SP]
        size = array_size(operation, state) if isinstance(operation, Compute) else 0
        if not state.change_data(operation):
            return False
        if size and isinstance(operation, Compute):
            self.found.array = (state.registers[operation.target], size)
        if state.registers[SP] is not before:
            self.stack_moved(self.found.last, state, before)
        return True

    def transfer(
        self, instruction: Instruction, operation: Operation, state: State
    ) -> Generator[int, Summary, bool]:
        """Carry out an operation on control, and say whether what follows it is reached."""
        if isinstance(operation, Branch):
            taken: State = state.copy()
            if taken.assume(operation.relation):
                yield from self.jump_to(instruction.address, operation.target, taken)
            return bool(state.assume(OPPOSITES[operation.relation]))
        if isinstance(operation, Assume):
            return bool(state.assume(operation.relation))
        if isinstance(operation, Call):
            return (yield from self.call(instruction, operation, state))
        if isinstance(operation, Jump):
            yield from self.jump(instruction.address, operation, state)
        elif isinstance(operation, Stop) and operation.problem:
            self.add_problem("code", instruction.address, operation.problem)
        elif isinstance(operation, Stop) and state.switched and self.program.cpu.trap_register:
            self.resume(state)  # A return from a trap.
        elif isinstance(operation, Trap):
            state.pass_call(frozenset(state.registers) - set(operation.results))
        elif isinstance(operation, Signal):
            yield from self.signal(instruction.address, operation, state)
        return not isinstance(operation, Jump | Stop)

    def add_problem(self, kind: ProblemKind, address: int, text: str) -> None:
        self.found.problems.append(FrameProblem(kind, address, text))

    @cython.cfunc
    def stack_moved(self, address: int, state: State, before: Value) -> None:
        pointer, found = state.registers[SP], self.found
        (array, size), is_new = found.array, found.has_new_stack
        found.array, found.foreign_switch = (None, 0), None
        found.has_new_stack = isinstance(pointer, int) and before == Frame(0)
        if size and pointer is array and isinstance(before, Frame) and not is_new:
            pointer = state.registers[SP] = Frame(before.offset - size)
            self.summary.arrays[address] = max(size, self.summary.arrays.get(address, 0))
        if isinstance(pointer, Frame):
            self.summary.frame = max(self.summary.frame, -pointer.offset)
            if isinstance(before, Frame) and pointer.offset < before.offset:
                self.found.uses_other_stack |= state.switched
                frames = self.summary.mode_frames
                for mode in state.modes:
                    frames[mode] = max(frames.get(mode, 0), -pointer.offset)
            if pointer.offset > 0:  # Start-up code may add a stack's size to its lowest address.
                state.registers[SP] = Frame(0)
        elif (
            isinstance(pointer, InFrame) and not is_new
        ):  # Else it chooses among the cores' stacks.
            self.add_problem("frame", address, "a frame of variable size")
        else:
            # Counting on from the old depth covers both a fresh start and a second stack.
            state.registers[SP] = before
            state.slots.clear()
            if isinstance(pointer, int):
                self.summary.new_stacks.add(pointer)
                for mode in state.modes:
                    self.summary.stack_tops.add((mode, pointer))
            else:
                state.switched = True
                self.summary.switch_modes |= state.modes
                self.add_problem("switch", address, "an unknown write to the stack pointer")
                found.foreign_switch = found.problems[-1] if is_foreign(pointer) else None

    def signal(self, address: int, signal: Signal, state: State) -> Walking:
        value = state.value(signal.register)
        if signal.kind == "floating-point":
            self.summary.uses_floating_point = True
        elif signal.kind == "process-stack":
            state.registers[signal.register] = ProcessStack(0)
        elif signal.kind == "status":
            state.registers[signal.register] = Status(state.modes)
        elif signal.kind == "interrupts":
            self.summary.enables_interrupts = address
        elif signal.kind == "mode":
            status = arm.status_of(value, state.modes)
            if arm.enables_irq(status):
                self.summary.enables_interrupts = address
            self.write_status(address, status, state)
        elif signal.kind == "exception-return":
            self.summary.ends_exception = True
            self.write_status(address, arm.status_of(state.value(SAVED_STATUS), state.modes), state)
        elif signal.kind == "trap-vector" and isinstance(value, int):
            self.summary.trap_vectors.add(value)
        elif signal.kind == "trap-return" and (isinstance(value, int) or self.is_pointer(value)):
            # Start-up code lowers its privilege by returning from a trap that it never took.
            yield from self.jump(address, Jump(signal.register), state.copy())

    def write_status(self, address: int, status: Status, state: State) -> None:
        modes = arm.modes_of(status)
        if modes is None:
            self.add_problem("code", address, "a change to an unknown mode")
        elif modes != state.modes:
            state.modes = modes
            state.slots.clear()

    # Leaving a block

    def call(
        self, instruction: Instruction, call: Call, state: State
    ) -> Generator[int, Summary, bool]:
        target = self.destination(call.target, state)
        if isinstance(target, int) and self.is_subroutine(instruction, target, call.link):
            self.helper_link = link = instruction.end | self.program.thumb_bit
            self.context.links.add(link)
            state.registers[call.link] = link
            self.flow(target, state)
            return False
        callee = self.unknown_callee
        if not self.hands_over(target):
            callee = yield from self.add_site(
                instruction.address, state.depth() or 0, target, state
            )
        self.pass_call(callee, state)
        if callee.returns_twice:
            state.expect_second_return()
        return callee.returns

    @cython.cfunc
    def pass_call(self, callee: Summary, state: State) -> None:
        state.pass_call(callee.preserved)
        if callee.exit_modes != SAME_MODE:
            stays = AS_ENTERED in callee.exit_modes
            state.modes = callee.exit_modes - SAME_MODE | (state.modes if stays else frozenset())

    @cython.cfunc
    def is_subroutine(self, instruction: Instruction, target: int, link: str) -> bool:
        """Thumb-1 jumps far with `bl`, and libgcc calls parts of the function that it is in."""
        if self.machine.pushed_by_call:
            return False
        if link != self.machine.link or self.program.name_at(target).startswith(HELPERS):
            return True
        if target in self.program.functions:
            return False
        home = self.program.code.at(target)
        return (
            home is not None
            and home in (self.function, self.program.code.at(instruction.address))
            and home.start in self.program.sized
        )

    @cython.cfunc
    def destination(self, operand: str | int, state: State) -> Value:
        """A null pointer becomes the empty choice: calls to missing weak functions are guarded."""
        target = state.value(operand)
        if not isinstance(target, int):
            return target
        program = self.program
        if target:
            return target & ~program.thumb_bit
        is_even = not program.thumb_bit or program.mode_at(0) == b"a"
        is_callable = 0 in program.functions and program.image.entry and is_even
        is_direct = isinstance(operand, int) and program.is_executable(0)
        return 0 if is_callable or is_direct else frozenset()

    def add_site(
        self, address: int, depth: int, target: Value, state: State
    ) -> Generator[int, Summary, Summary]:
        arguments = tuple([state.value(name) for name in self.machine.arguments])
        word = self.machine.word
        slots = [state.slots.get(n * word - depth, (0, None)) for n in range(STACKED_ARGUMENTS)]
        stacked = tuple([value if size == word else None for size, value in slots])
        self.found.sites.append(Site(address, depth, target, arguments, stacked, state.modes))
        self.found.uses_other_stack |= state.switched
        if isinstance(target, int):
            return (yield target)
        return self.unknown_callee

    def jump(self, address: int, jump: Jump, state: State) -> Walking:
        target = self.destination(jump.target, state)
        if isinstance(target, int):
            if not self.program.thumb_bit or target < EXCEPTION_RETURNS:
                yield from self.jump_to(address, target, state)
            elif (following := unstack_own_frame(target, state)) is not None:
                self.flow(following, state)
            else:
                self.leave(address, state, state.depth())
            return
        if self.hands_over(target):
            return
        if is_resuming(target, state):
            self.resume(state)
            return
        if cases := self.cases_of(target, address):
            self.found.switches.append(state)
            # A table that was read too far gives addresses at random.
            for case in [case for case in cases if not self.listing.splits_instruction(case)]:
                yield from self.jump_to(address, case, state)
            return
        ways = members(target)
        local = {way for way in ways if isinstance(way, int) and way in self.context.links}
        for link in sorted(local):
            self.flow(link & ~self.program.thumb_bit, state)
        rest = ways - local - {Argument(self.machine.link)}
        if rest and (not jump.returns or any(map(self.is_pointer, rest))):
            self.found.unresolved_jumps.append(state)
            yield from self.tail_call(address, target, state)
        elif ways - local:
            self.leave(address, state, state.depth())

    def cases_of(self, target: Value, address: int) -> list[int]:
        """A block is walked several times, and its table is read once."""
        if (target, address) not in self.cases:
            found = switch_targets(self.program, target, address)
            self.cases[target, address] = found or arm.landings(self.listing, target, address)
        return self.cases[target, address]

    def resume(self, state: State) -> None:
        """The code that a restored context leads to is counted where the context was saved."""
        self.summary.resumes = True
        if state.escaped:  # It saved its own stack pointer, so it may be resumed in turn.
            self.found.kept_on_return.append(set())

    def hands_over(self, target: Value) -> bool:
        """Whether a Cortex-M is given a stack pointer and a reset from outside the image."""
        switch = self.found.foreign_switch
        if not (isinstance(switch, FrameProblem) and is_foreign(target) and self.program.vectors):
            return False
        self.found.problems = [one for one in self.found.problems if one is not switch]
        name = self.program.name_at(switch.address)
        self.summary.remarks.append(f"{name} starts another program, which has a stack of its own")
        return True

    def is_pointer(self, value: Value) -> bool:
        """Whether a return to this is really an indirect jump, as a retpoline's is."""
        if isinstance(value, Argument):
            return value.register != self.machine.link
        return isinstance(value, TableEntry | Import) or self.program.function_at(value) is not None

    def jump_to(self, address: int, target: int, state: State) -> Walking:
        is_label = state.switched and target not in self.program.sized  # As in a scheduler.
        is_inside = is_label or self.function.start <= target < self.function.end
        callee = None if is_inside else self.program.functions.get(target)
        is_whole = callee and not PART.search(callee.name)
        if (is_whole and self.has_no_frame(state)) or target in self.program.outside:
            yield from self.tail_call(address, target, state)
        else:
            self.flow(target, state)

    @cython.cfunc
    def has_no_frame(self, state: State) -> bool:
        """Whether a jump from here can be a tail call: the frame is gone, or this is a helper."""
        link = state.value(self.machine.link)
        in_helper = isinstance(link, int) and link in self.context.links
        return in_helper or state.depth() == self.machine.pushed_by_call

    def tail_call(self, address: int, target: Value, state: State) -> Walking:
        depth = (state.depth() or 0) - self.machine.pushed_by_call
        callee = yield from self.add_site(address, max(depth, 0), target, state)
        self.context.returns_twice |= callee.returns_twice
        if callee.returns:
            after: State = state.copy()
            self.pass_call(callee, after)
            # Assembly may set the link register itself, to go on from there.
            ways = members(state.value(self.machine.link))
            links = [one for one in ways if isinstance(one, int)]
            for link in sorted(one for one in links if one and self.program.is_executable(one)):
                place = link & ~self.program.thumb_bit
                is_last = self.is_past_code(place - 1, place) or self.only_pads(place)
                if not (is_last and link in self.context.links):
                    self.flow(place, after)
            # A helper's tail call comes back to the function that called the helper.
            if not ways or ways - self.context.links:
                self.leave(address, after, 0)

    def leave(self, address: int, state: State, depth: int | None) -> None:
        self.found.uses_other_stack |= state.switched
        if depth and depth > 0 and not self.is_guessing:
            self.add_problem("code", address, f"a return that leaves {depth} bytes on the stack")
        self.exit_modes |= state.modes
        kept = {name for name, value in state.registers.items() if value == Argument(name)}
        self.found.kept_on_return.append(kept - {self.machine.link})

    # Finishing

    def hidden_blocks(self) -> Iterator[tuple[int, State]]:
        """Code that no known path reaches, if a computed jump or the unwinder may reach it."""
        jumps: list[State] = []
        deepest_call = -1
        found: BlockFindings
        for found in self.findings.values():
            jumps += found.unresolved_jumps + found.switches
            for site in found.sites:
                deepest_call = max(deepest_call, site.depth)
        state: State
        depths = set()
        for state in jumps:
            depths.add(state.depth())
        if deepest_call >= 0 and any(name in self.program.addresses for name in PERSONALITIES):
            depths.add(deepest_call)
        if not depths - {None}:
            return
        deepest = max(depth or 0 for depth in depths)
        state = hidden_state(self.context, deepest, list(self.states.values()), jumps)
        for address in instructions_of(self.listing, self.function):
            if address not in self.reached:
                yield address, state

    def summarize(self) -> Summary:
        summary = self.summary
        context: Context = self.context
        exits: list[set[str]] = []
        has_unresolved_jump = False
        found: BlockFindings
        for key in sorted(self.findings):
            found = self.findings[key]
            summary.sites += found.sites
            summary.problems += found.problems
            summary.constants |= found.constants
            summary.resumes &= not found.uses_other_stack
            exits += found.kept_on_return
            has_unresolved_jump |= bool(found.unresolved_jumps)
        summary.sites = list(dict.fromkeys(summary.sites))
        for key, found in self.findings.items():
            summary.blocks[key] = Block(found.last, found.exits, key[0] in self.hidden)
            if found.stores:
                summary.stores[key] = found.stores
        doubts = [one for one in summary.problems if not (summary.resumes and one.kind == "switch")]
        summary.has_exit, summary.returns = bool(exits), bool(exits or doubts)
        summary.exit_modes = frozenset(self.exit_modes) or SAME_MODE
        summary.returns_twice = context.returns_twice
        kept = set.intersection(*exits) if exits and not summary.problems else set()
        summary.preserved = self.machine.preserved | kept
        summary.frame = max(summary.frame, -context.lowest)
        if self.is_guessing and has_unresolved_jump:
            # The jump may also have led to known code, with other values in the registers.
            unknown = (None,) * len(self.machine.arguments)
            summary.sites.append(
                Site(
                    self.function.start,
                    summary.frame,
                    None,
                    unknown,
                    (),
                    frozenset(self.exit_modes | SAME_MODE),
                )
            )
        summary.process_stack = context.process_stack
        summary.vector_tables = context.vector_tables
        summary.stored_functions = context.stored_functions
        return summary
