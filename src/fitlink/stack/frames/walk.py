"""Following every path through one function, to find its frame and the calls that it makes.

This is abstract interpretation. Paths that meet are merged only if their stack pointers are equal,
so the depth at each call is exact. A jump with a frame still on the stack is followed as part of
the function, wherever it leads: that covers fall-through, shared epilogues and cold parts.
"""

from __future__ import annotations

from collections.abc import Callable

import cython
from cython.cimports.fitlink.stack.frames.blocks import Blocks, WalkedBlock
from cython.cimports.fitlink.stack.frames.context import Context
from cython.cimports.fitlink.stack.frames.idioms import array_size, is_resuming, unstack_own_frame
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
from fitlink.stack.frames.operations import (
    AS_ENTERED,
    OPPOSITES,
    PADDING,
    SAME_MODE,
    SAVED_STATUS,
    SP,
    Decoder,
    Number,
    Operand,
    Operation,
)
from fitlink.stack.frames.summary import (
    UNKNOWN_DEPTH,
    FrameProblem,
    ProblemKind,
    Site,
    Summary,
)
from fitlink.stack.frames.tables import switch_targets
from fitlink.stack.frames.values import IN_FRAME, Value
from fitlink.stack.program import Executable, Extent

STACKED_ARGUMENTS = 2
EXCEPTION_RETURNS = 0xFFFF_FF00  # A Cortex-M leaves a handler by jumping to here or above.
# Helpers that do not keep the calling convention, and are followed as part of their caller.
PICO_HELPERS = ("push_r8_r11", "pop_r8_r11", "__check_nan_")
HELPERS = ("__gnu_thumb1_case_", "__riscv_save_", "OUTLINED_FUNCTION_", *PICO_HELPERS)
# Code with a name of its own that works on the frame of whoever jumps to it.
COLD, PARTS = ".cold", ("__riscv_restore_", "OUTLINED_FUNCTION_")


def walk_function(
    listing: Disassembly, start: Number, summary_of: Callable[[int], Summary]
) -> Summary:
    """`summary_of` gives a callee's summary, which says whether and how the caller goes on."""
    walk: FunctionWalk = FunctionWalk(listing, start, summary_of)
    return walk.run()


@cython.final
@cython.cclass
class FunctionWalk:
    listing: Disassembly
    program: Executable
    machine: Decoder
    function: Extent
    summary_of: Callable[[int], Summary]
    context: Context
    summary: Summary
    unknown_callee: Summary
    blocks: Blocks
    reached: set[int]
    cases: dict[tuple[Value, int], list[int]]
    exit_modes: set[int]
    is_guessing: cython.bint  # Whether the depth of the code being walked is only a ceiling.
    found: WalkedBlock  # The block being walked.
    helper_link: Number

    def __init__(
        self, listing: Disassembly, start: Number, summary_of: Callable[[int], Summary]
    ) -> None:
        self.listing, self.summary_of = listing, summary_of
        self.program, self.machine = listing.program, listing.machine
        self.function = self.program.functions.get(start) or Extent(start, start, "")
        self.context = Context(listing.program, self.machine)
        self.summary = Summary(frame=self.machine.pushed_by_call)
        self.unknown_callee = Summary(preserved=self.machine.preserved)
        self.blocks = Blocks(self.context)
        self.reached, self.exit_modes, self.cases = set(), set(), {}
        self.is_guessing = False

    @cython.cfunc
    def run(self) -> Summary:
        self.walk_from(self.function.start, entry_state(self.context))
        state: State | None = hidden_state(self.blocks)
        if state is not None:
            for address in instructions_of(self.listing, self.function):
                if address not in self.reached:
                    self.is_guessing = True
                    self.blocks.hidden.add(address)
                    self.walk_from(address, state)
        return self.summarize()

    @cython.cfunc
    def walk_from(self, address: Number, state: State) -> None:
        self.found, self.helper_link = WalkedBlock((address, 0, 0), state), 0  # It is not kept.
        self.flow(address, state)
        while self.blocks.pending:
            self.found = self.blocks.take()
            self.helper_link = self.found.key[2]
            self.walk_block(self.found.key[0], self.found.state.copy())

    @cython.cfunc
    def flow(self, address: Number, state: State) -> None:
        depth, link = state.depth(), self.helper_link
        if link and self.is_inside(address):
            link = 0
        key = (address, UNKNOWN_DEPTH if depth is None else depth, link)
        if self.blocks.add(key, state, not self.summary.problems):
            self.found.exits.append((self.found.last, key))
            return
        problem = FrameProblem("frame", address, "a loop that moves the stack pointer")
        self.summary.problems.append(problem)
        state = state.copy()
        state.put(SP, IN_FRAME)
        self.flow(address, state)

    @cython.cfunc
    def is_inside(self, address: Number) -> cython.bint:
        return self.function.start <= address < self.function.end

    @cython.cfunc
    def walk_block(self, address: Number, state: State) -> None:
        may_have_stopped: cython.bint = False
        while True:
            instruction: Instruction = self.listing.at(address)
            self.reached.add(address)
            self.found.last = self.context.address = address
            others: cython.Py_ssize_t = len(instruction.paths) - 1
            for way in range(others):
                fork = state.copy()
                if self.follow(instruction, instruction.paths[way], fork):
                    self.flow(instruction.end, fork)
            path: tuple[Operation, ...] = instruction.paths[others]
            if not self.follow(instruction, path, state):
                return
            if path:
                may_have_stopped = isinstance(path[-1], Call | Trap)
            address = instruction.end
            if may_have_stopped and self.is_past_code(instruction.address, address):
                return
            if others or address in self.listing.labels:
                if not (may_have_stopped and self.only_pads(address)):
                    self.flow(address, state)
                return

    @cython.cfunc
    def follow(
        self, instruction: Instruction, path: tuple[Operation, ...], state: State
    ) -> cython.bint:
        """Carry out one path of an instruction, and say whether the next instruction is reached."""
        for operation in path:
            if not (
                self.change_data(operation, state) or self.transfer(instruction, operation, state)
            ):
                return False
        return True

    @cython.cfunc
    def is_past_code(self, last: Number, address: Number) -> cython.bint:
        """Whether nothing follows a call, which shows that it does not return."""
        function = self.program.code.at(last)
        if function is not None and address >= function.end:
            return function.start in self.program.sized or not self.program.code.at(address)
        return self.program.mode_at(address) == b"d" or not self.program.is_executable(address)

    @cython.cfunc
    def only_pads(self, address: Number) -> cython.bint:
        instruction = self.listing.at(address)
        return instruction.paths == PADDING and self.is_past_code(address, instruction.end)

    @cython.cfunc
    def change_data(self, operation: Operation, state: State) -> cython.bint:
        before = state.stack_pointer()
        size = array_size(operation, state) if isinstance(operation, Compute) else 0
        if not state.change_data(operation):
            return False
        if size and isinstance(operation, Compute):
            self.found.array, self.found.array_size = state.get(operation.target), size
        if state.stack_pointer() is not before:
            self.stack_moved(self.found.last, state, before)
        return True

    @cython.cfunc
    def transfer(self, instruction: Instruction, operation: Operation, state: State) -> cython.bint:
        """Carry out an operation on control, and say whether what follows it is reached."""
        if isinstance(operation, Branch):
            return self.branch(instruction.address, operation, state)
        if isinstance(operation, Assume):
            return state.assume(operation.relation)
        if isinstance(operation, Call):
            return self.call(instruction, operation, state)
        if isinstance(operation, Jump):
            self.jump(instruction.address, operation, state)
        elif isinstance(operation, Stop) and operation.problem:
            self.add_problem("code", instruction.address, operation.problem)
        elif isinstance(operation, Stop) and state.switched and self.program.cpu.trap_register:
            self.resume(state)  # A return from a trap.
        elif isinstance(operation, Trap):
            state.pass_call(frozenset(self.context.names) - set(operation.results))
        elif isinstance(operation, Signal):
            self.signal(instruction.address, operation, state)
        return not isinstance(operation, Jump | Stop)

    @cython.cfunc
    def branch(self, address: Number, branch: Branch, state: State) -> cython.bint:
        taken = state.copy()
        if taken.assume(branch.relation):
            self.jump_to(address, branch.target, taken)
        return state.assume(OPPOSITES[branch.relation])

    @cython.cfunc
    def add_problem(self, kind: ProblemKind, address: Number, text: str) -> None:
        self.found.problems.append(FrameProblem(kind, address, text))

    @cython.cfunc
    def stack_moved(self, address: Number, state: State, before: Value) -> None:
        pointer, found = state.stack_pointer(), self.found
        array, size, is_new = found.array, found.array_size, found.has_new_stack
        found.array, found.array_size, found.foreign_switch = None, 0, None
        found.has_new_stack = isinstance(pointer, int) and before == Frame(0)
        if size and pointer is array and isinstance(before, Frame) and not is_new:
            pointer = Frame(before.offset - size)
            state.put(SP, pointer)
            self.summary.arrays[address] = max(size, self.summary.arrays.get(address, 0))
        if isinstance(pointer, Frame):
            self.summary.frame = max(self.summary.frame, -pointer.offset)
            if isinstance(before, Frame) and pointer.offset < before.offset:
                self.found.uses_other_stack |= state.switched
                frames = self.summary.mode_frames
                for mode in state.modes:
                    frames[mode] = max(frames.get(mode, 0), -pointer.offset)
            if pointer.offset > 0:  # Start-up code may add a stack's size to its lowest address.
                state.put(SP, Frame(0))
        elif isinstance(pointer, InFrame) and not is_new:  # Or it chooses among the cores' stacks.
            self.add_problem("frame", address, "a frame of variable size")
        else:
            # Counting on from the old depth covers both a fresh start and a second stack.
            state.put(SP, before)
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

    @cython.cfunc
    def signal(self, address: Number, signal: Signal, state: State) -> None:
        value = state.value(signal.register)
        if signal.kind == "floating-point":
            self.summary.uses_floating_point = True
        elif signal.kind == "process-stack":
            state.put(signal.register, ProcessStack(0))
        elif signal.kind == "status":
            state.put(signal.register, Status(state.modes))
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
            self.jump(address, Jump(signal.register), state.copy())

    @cython.cfunc
    def write_status(self, address: Number, status: Status, state: State) -> None:
        modes = arm.modes_of(status)
        if modes is None:
            self.add_problem("code", address, "a change to an unknown mode")
        elif modes != state.modes:
            state.modes = modes
            state.slots.clear()

    # Leaving a block

    @cython.cfunc
    def call(self, instruction: Instruction, call: Call, state: State) -> cython.bint:
        target = self.destination(call.target, state)
        if isinstance(target, int) and self.is_subroutine(instruction, target, call.link):
            self.helper_link = link = instruction.end | self.program.thumb_bit
            self.context.links.add(link)
            state.put(call.link, link)
            self.flow(target, state)
            return False
        callee = self.unknown_callee
        if not self.hands_over(target):
            callee = self.add_site(instruction.address, state.depth() or 0, target, state)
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
    def is_subroutine(self, instruction: Instruction, target: Number, link: str) -> cython.bint:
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
    def destination(self, operand: Operand, state: State) -> Value:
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

    @cython.cfunc
    def add_site(self, address: Number, depth: Number, target: Value, state: State) -> Summary:
        arguments = tuple([state.value(name) for name in self.context.arguments])
        word = self.context.word
        slots = [state.slots.get(n * word - depth, (0, None)) for n in range(STACKED_ARGUMENTS)]
        stacked = tuple([value if size == word else None for size, value in slots])
        self.found.sites.append(Site(address, depth, target, arguments, stacked, state.modes))
        self.found.uses_other_stack |= state.switched
        if isinstance(target, int):
            return self.summary_of(target)
        return self.unknown_callee

    @cython.cfunc
    def jump(self, address: Number, jump: Jump, state: State) -> None:
        target = self.destination(jump.target, state)
        if isinstance(target, int):
            if not self.program.thumb_bit or target < EXCEPTION_RETURNS:
                self.jump_to(address, target, state)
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
                self.jump_to(address, case, state)
            return
        ways = members(target)
        local = {way for way in ways if isinstance(way, int) and way in self.context.links}
        for link in sorted(local):
            self.flow(link & ~self.program.thumb_bit, state)
        rest = ways - local - {Argument(self.machine.link)}
        is_return = jump.returns and not self.pops_own_word(target, state)
        if rest and (not is_return or [one for one in rest if self.is_pointer(one)]):
            self.found.unresolved_jumps.append(state)
            self.tail_call(address, target, state)
        elif ways - local:
            self.leave(address, state, state.depth())

    @cython.cfunc
    def pops_own_word(self, target: Value, state: State) -> cython.bint:
        """Thumb-1 jumps with no spare register by pushing the address and popping it into `pc`."""
        if not self.program.thumb_bit or state.switched or target is None or state.depth() != 0:
            return False
        link, slot = self.machine.link, state.slots.get(-self.machine.word)
        return slot is not None and slot[1] is target and state.value(link) == Argument(link)

    @cython.cfunc
    def cases_of(self, target: Value, address: Number) -> list[int]:
        """A block is walked several times, and its table is read once."""
        if (target, address) not in self.cases:
            found = switch_targets(self.program, target, address)
            self.cases[target, address] = found or arm.landings(self.listing, target, address)
        return self.cases[target, address]

    @cython.cfunc
    def resume(self, state: State) -> None:
        """The code that a restored context leads to is counted where the context was saved."""
        self.summary.resumes = True
        if state.escaped:  # It saved its own stack pointer, so it may be resumed in turn.
            self.found.kept_on_return.append(set())

    @cython.cfunc
    def hands_over(self, target: Value) -> cython.bint:
        """Whether a Cortex-M is given a stack pointer and a reset from outside the image."""
        switch = self.found.foreign_switch
        if not (isinstance(switch, FrameProblem) and is_foreign(target) and self.program.vectors):
            return False
        self.found.problems = [one for one in self.found.problems if one is not switch]
        name = self.program.name_at(switch.address)
        self.summary.remarks.append(f"{name} starts another program, which has a stack of its own")
        return True

    @cython.cfunc
    def is_pointer(self, value: Value) -> cython.bint:
        """Whether a return to this is really an indirect jump, as a retpoline's is."""
        if isinstance(value, Argument):
            return value.register != self.machine.link
        return isinstance(value, TableEntry | Import) or self.program.function_at(value) is not None

    @cython.cfunc
    def jump_to(self, address: Number, target: Number, state: State) -> None:
        is_label = state.switched and target not in self.program.sized  # As in a scheduler.
        callee = None if is_label or self.is_inside(target) else self.program.functions.get(target)
        is_whole = callee and not (COLD in callee.name or callee.name.startswith(PARTS))
        if (is_whole and self.has_no_frame(state)) or target in self.program.outside:
            self.tail_call(address, target, state)
        else:
            self.flow(target, state)

    @cython.cfunc
    def has_no_frame(self, state: State) -> cython.bint:
        """Whether a jump from here can be a tail call: the frame is gone, or this is a helper."""
        link = state.value(self.machine.link)
        in_helper = isinstance(link, int) and link in self.context.links
        return in_helper or state.depth() == self.machine.pushed_by_call

    @cython.cfunc
    def tail_call(self, address: Number, target: Value, state: State) -> None:
        depth = (state.depth() or 0) - self.machine.pushed_by_call
        callee = self.add_site(address, max(depth, 0), target, state)
        self.context.returns_twice |= callee.returns_twice
        if callee.returns:
            after: State = state.copy()
            self.pass_call(callee, after)
            # Assembly may set the link register itself, to go on from there.
            ways = members(state.value(self.machine.link))
            links = [one for one in ways if isinstance(one, int)]
            for link in sorted([one for one in links if one and self.program.is_executable(one)]):
                place = link & ~self.program.thumb_bit
                is_last = self.is_past_code(place - 1, place) or self.only_pads(place)
                if not (is_last and link in self.context.links):
                    self.flow(place, after)
            # A helper's tail call comes back to the function that called the helper.
            if not ways or ways - self.context.links:
                self.leave(address, after, 0)

    @cython.cfunc
    def leave(self, address: Number, state: State, depth: int | None) -> None:
        self.found.uses_other_stack |= state.switched
        if depth and depth > 0 and not self.is_guessing:
            self.add_problem("code", address, f"a return that leaves {depth} bytes on the stack")
        self.exit_modes |= state.modes
        self.found.kept_on_return.append(state.unchanged_registers() - {self.machine.link})

    @cython.cfunc
    def summarize(self) -> Summary:
        summary, context = self.summary, self.context
        self.blocks.summarize(summary)
        summary.exit_modes = frozenset(self.exit_modes) or SAME_MODE
        summary.returns_twice = context.returns_twice
        summary.frame = max(summary.frame, -context.lowest)
        if self.is_guessing and self.blocks.unresolved_jumps():
            # The jump may also have led to known code, with other values in the registers.
            unknown = (None,) * len(self.machine.arguments)
            modes = frozenset(self.exit_modes | SAME_MODE)
            summary.sites.append(Site(self.function.start, summary.frame, None, unknown, (), modes))
        summary.process_stack = context.process_stack
        summary.vector_tables = context.vector_tables
        summary.stored_functions = context.stored_functions
        return summary
