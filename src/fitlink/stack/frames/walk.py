"""Following every path through one function, to find its frame and the calls that it makes.

This is abstract interpretation. Paths that meet are merged only if their stack pointers are equal,
so the depth at each call is exact. A jump with a frame still on the stack is followed as part of
the function, wherever it leads: that covers fall-through, shared epilogues and cold parts.
"""

from __future__ import annotations

from collections.abc import Callable

import cython
from cython.cimports.fitlink.native.memory import WordVector, push
from cython.cimports.fitlink.native.types import Index, i64, u32, u64
from cython.cimports.fitlink.stack.frames.blocks import (
    STACKED_ARGUMENTS,
    Blocks,
    KeyRow,
    WalkedBlock,
)
from cython.cimports.fitlink.stack.frames.context import Context, ExitRow, SiteRow
from cython.cimports.fitlink.stack.frames.idioms import array_size, is_resuming, unstack_own_frame
from cython.cimports.fitlink.stack.frames.listing import Disassembly
from cython.cimports.fitlink.stack.frames.operations import (
    Assume,
    Branch,
    Call,
    Jump,
    Signal,
    Stop,
    Trap,
)
from cython.cimports.fitlink.stack.frames.rows import (
    ANYTHING,
    CHOICE,
    FRAME,
    IN_FRAME,
    NUMBER,
    PROCESS_STACK,
    STATUS,
    ValueRef,
    ValueRefs,
    ValueRows,
    is_as_entered,
    is_foreign,
    low_word,
    mode_bits,
    mode_set,
)
from cython.cimports.fitlink.stack.frames.state import State, entry_state
from cython.cimports.fitlink.stack.frames.steps import (
    CONTROL,
    FIRST_ARGUMENT,
    STACK_POINTER,
    InstructionRef,
    PathRef,
    Source,
    SourceRef,
    StepRef,
    Steps,
)
from cython.cimports.fitlink.stack.frames.values import (
    Argument,
    Import,
    Status,
    TableEntry,
    members,
)

from fitlink.stack.frames import arm
from fitlink.stack.frames.hidden import hidden_state, instructions_of
from fitlink.stack.frames.operations import (
    AS_ENTERED,
    OPPOSITES,
    SAME_MODE,
    SAVED_STATUS,
    Decoder,
    Number,
)
from fitlink.stack.frames.summary import (
    UNKNOWN_DEPTH,
    FrameProblem,
    ProblemKind,
    Site,
    Summary,
)
from fitlink.stack.frames.tables import switch_targets
from fitlink.stack.frames.values import Value
from fitlink.stack.program import Executable, Extent

EXCEPTION_RETURNS = 0xFFFF_FF00  # A Cortex-M leaves a handler by jumping to here or above.
# Helpers that do not keep the calling convention, and are followed as part of their caller.
PICO_HELPERS = ("push_r8_r11", "pop_r8_r11", "__check_nan_")
HELPERS = ("__gnu_thumb1_case_", "__riscv_save_", "OUTLINED_FUNCTION_", *PICO_HELPERS)
# Code with a name of its own that works on the frame of whoever jumps to it.
COLD, PARTS = ".cold", ("__riscv_restore_", "OUTLINED_FUNCTION_")


def walk_function(
    listing: Disassembly,
    start: Number,
    summary_of: Callable[[int], Summary],
    unknown_callee: Summary,
) -> Summary:
    """`summary_of` gives a callee's summary, which says whether and how the caller goes on."""
    walk: FunctionWalk = FunctionWalk(listing, start, summary_of, unknown_callee)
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
    steps: Steps
    rows: ValueRows
    thumb_bit: Index
    pushed_by_call: i64
    summary: Summary
    unknown_callee: Summary
    blocks: Blocks
    size: u64  # Of the function.
    start: u64
    trail: WordVector  # The addresses of the instructions that have been walked.
    cases: dict[tuple[Value, int], list[int]]
    exit_modes: u32
    has_loop: cython.bint  # One that moves the stack pointer.
    is_guessing: cython.bint  # Whether the depth of the code being walked is only a ceiling.
    block: WalkedBlock  # The block being walked.
    helper_link: u64
    # Room for the state of the walk, of an instruction's other path, and of a branch that is taken.
    current: State
    fork: State
    taken: State

    def __init__(
        self,
        listing: Disassembly,
        start: Number,
        summary_of: Callable[[int], Summary],
        unknown_callee: Summary,
    ) -> None:
        self.listing, self.summary_of = listing, summary_of
        self.program, self.machine = listing.program, listing.machine
        self.function = self.program.functions.get(start) or Extent(start, start, "")
        self.context = Context(listing.program, self.machine, listing.steps)
        self.steps, self.rows = listing.steps, self.context.rows
        self.thumb_bit, self.pushed_by_call = self.program.thumb_bit, self.machine.pushed_by_call
        self.current, self.fork = State(self.context), State(self.context)
        self.taken = State(self.context)
        self.summary = Summary(frame=self.machine.pushed_by_call)
        self.unknown_callee = unknown_callee
        self.blocks = Blocks(self.context)
        self.start, self.size = start, low_word(self.function.end - start)
        self.exit_modes, self.cases = 0, {}
        self.has_loop = self.is_guessing = False

    @cython.cfunc
    def run(self) -> Summary:
        self.walk_from(self.function.start, entry_state(self.context))
        state: State | None = hidden_state(self.blocks)
        if state is not None:
            reached: set[int] = set()
            for address in instructions_of(self.listing, self.function):
                while self.trail.count:
                    self.trail.count -= 1
                    reached.add(self.trail.data[self.trail.count])
                if address not in reached:
                    self.is_guessing = True
                    self.blocks.hidden.add(address)
                    self.walk_from(address, state)
        return self.summarize()

    @cython.cfunc
    def walk_from(self, address: u64, state: State) -> None:
        self.block, self.helper_link = WalkedBlock(state), 0  # It is not kept.
        self.flow(address, state)
        while self.blocks.pending.count:
            self.block = self.blocks.take()
            self.helper_link = self.block.row.link
            first = self.steps.row_at(self.block.row.address)
            self.walk_block(first, self.current.become(self.block.state))

    @cython.cfunc
    def flow(self, address: u64, state: State) -> None:
        key = KeyRow(address, state.depth(), 0 if self.is_inside(address) else self.helper_link, 0)
        if not state.has_depth():
            key.depth = UNKNOWN_DEPTH
        following = self.blocks.add(key, state, not self.has_loop)
        if following is not None:
            exits = cython.address(self.block.found.exits)
            added = push(self.rows.arena, exits, cython.sizeof(ExitRow))
            exits.data[added] = ExitRow(self.block.last, following.row.block)
            return
        self.has_loop = True
        problem = FrameProblem("frame", address, "a loop that moves the stack pointer")
        self.summary.problems.append(problem)
        state = state.copy()
        state.put(STACK_POINTER, self.rows.in_frame)
        self.flow(address, state)

    @cython.cfunc
    def is_inside(self, address: u64) -> cython.bint:
        return self.start <= address and address - self.start < self.size

    @cython.cfunc
    def walk_block(self, row: InstructionRef, state: State) -> None:
        may_have_stopped: cython.bint = False
        while True:
            self.listing.lowered(row)
            added = push(self.rows.arena, cython.address(self.trail), cython.sizeof(u64))
            self.trail.data[added] = self.block.last = self.context.address = row.address
            others, following = row.path_count - 1, row.following
            for way in range(others):
                if self.follow(row, row.paths[way], self.fork.become(state)):
                    self.flow(following.address, self.fork)
            if not self.follow(row, row.paths[others], state):
                return
            if row.paths[others].count:
                may_have_stopped = row.may_stop
            if may_have_stopped and self.is_past_code(row.address, following.address):
                return
            if others or following.is_label:
                if not (may_have_stopped and self.only_pads(following.address)):
                    self.flow(following.address, state)
                return
            row = following

    @cython.cfunc
    def follow(self, row: InstructionRef, path: PathRef, state: State) -> cython.bint:
        """Carry out one path of an instruction, and say whether the next instruction is reached."""
        for at in range(path.count):
            if path.steps[at].kind != CONTROL:
                self.change_data(path.steps + at, state)
            elif not self.transfer(row, path.steps + at, state):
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
    def only_pads(self, address: u64) -> cython.bint:
        row = self.listing.lowered(self.steps.row_at(address))
        return row.is_padding and self.is_past_code(address, row.following.address)

    @cython.cfunc
    def change_data(self, step: StepRef, state: State) -> None:
        before, size = state.stack_pointer(), array_size(step, state)
        state.change_data(step)
        if size:
            self.block.array, self.block.array_size = state.get(step.target), size
        if state.stack_pointer() != before:
            self.stack_moved(self.block.last, state, before)

    @cython.cfunc
    def transfer(self, row: InstructionRef, step: StepRef, state: State) -> cython.bint:
        """Carry out an operation on control, and say whether what follows it is reached."""
        operation, target = cython.cast(object, step.operation), cython.address(step.left)
        if isinstance(operation, Branch):
            return self.branch(row.address, operation, target.constant.base, state)
        if isinstance(operation, Assume):
            return state.assume(operation.relation)
        if isinstance(operation, Call):
            return self.call(row, operation, self.destination(target, state), state)
        if isinstance(operation, Jump):
            self.jump(row.address, operation, self.destination(target, state), state)
        elif isinstance(operation, Stop) and operation.problem:
            self.add_problem("code", row.address, operation.problem)
        elif isinstance(operation, Stop) and state.switched and self.program.cpu.trap_register:
            self.resume(state)  # A return from a trap.
        elif isinstance(operation, Trap):
            state.pass_trap()
            for name in operation.results:
                state.put(self.steps.number_of(name), self.rows.anything)
        elif isinstance(operation, Signal):
            self.signal(row.address, operation, state)
        return not isinstance(operation, Jump | Stop)

    @cython.cfunc
    def branch(self, address: u64, branch: Branch, target: u64, state: State) -> cython.bint:
        taken = self.taken.become(state)
        if taken.assume(branch.relation):
            self.jump_to(address, target, taken)
        return state.assume(OPPOSITES[branch.relation])

    @cython.cfunc
    def add_problem(self, kind: ProblemKind, address: Number, text: str) -> None:
        self.block.problems += (FrameProblem(kind, address, text),)

    @cython.cfunc
    def stack_moved(self, address: Number, state: State, before: ValueRef) -> None:
        pointer, block, summary = state.stack_pointer(), self.block, self.summary
        array, size, is_new = block.array, block.array_size, block.has_new_stack
        block.array, block.array_size, block.foreign_switch = cython.NULL, 0, None
        block.has_new_stack = pointer.kind == NUMBER and before.kind == FRAME and not before.offset
        if size and pointer == array and before.kind == FRAME and not is_new:
            pointer = self.rows.at_offset(FRAME, before.offset - size)
            state.put(STACK_POINTER, pointer)
            summary.arrays[address] = max(size, summary.arrays.get(address, 0))
        if pointer.kind == FRAME:
            summary.frame = max(summary.frame, -pointer.offset)
            if before.kind == FRAME and pointer.offset < before.offset:
                block.uses_other_stack |= state.switched
                frames = summary.mode_frames
                for mode in mode_set(state.modes):
                    frames[mode] = max(frames.get(mode, 0), -pointer.offset)
            if pointer.offset > 0:  # Start-up code may add a stack's size to its lowest address.
                state.put(STACK_POINTER, self.rows.at_offset(FRAME, 0))
        elif pointer.kind == IN_FRAME and not is_new:  # Or it chooses among the cores' stacks.
            self.add_problem("frame", address, "a frame of variable size")
        else:
            # Counting on from the old depth covers both a fresh start and a second stack.
            state.put(STACK_POINTER, before)
            state.slots.count = 0
            if pointer.kind == NUMBER:
                summary.new_stacks.add(pointer.base)
                for mode in mode_set(state.modes):
                    summary.stack_tops.add((mode, pointer.base))
            else:
                state.switched = True
                summary.switch_modes |= mode_set(state.modes)
                self.add_problem("switch", address, "an unknown write to the stack pointer")
                block.foreign_switch = block.problems[-1] if is_foreign(pointer) else None

    @cython.cfunc
    def value_in(self, register: str, state: State) -> Value:
        value: Value = self.rows.as_object(state.get(self.steps.number_of(register)))
        return value

    @cython.cfunc
    def signal(self, address: Number, signal: Signal, state: State) -> None:
        value, modes = self.value_in(signal.register, state), mode_set(state.modes)
        if signal.kind == "floating-point":
            self.summary.uses_floating_point = True
        elif signal.kind == "process-stack":
            state.put(self.steps.number_of(signal.register), self.rows.at_offset(PROCESS_STACK, 0))
        elif signal.kind == "status":
            read = self.rows.add(STATUS)
            read.modes, read.keeps = state.modes, 0xFF
            state.put(self.steps.number_of(signal.register), read)
        elif signal.kind == "interrupts":
            self.summary.enables_interrupts = address
        elif signal.kind == "mode":
            status = arm.status_of(value, modes)
            if arm.enables_irq(status):
                self.summary.enables_interrupts = address
            self.write_status(address, status, state)
        elif signal.kind == "exception-return":
            self.summary.ends_exception = True
            saved = arm.status_of(self.value_in(SAVED_STATUS, state), modes)
            self.write_status(address, saved, state)
        elif signal.kind == "trap-vector" and isinstance(value, int):
            self.summary.trap_vectors.add(value)
        elif signal.kind == "trap-return" and (isinstance(value, int) or self.is_pointer(value)):
            # Start-up code lowers its privilege by returning from a trap that it never took.
            source = Source(cython.NULL, self.steps.number_of(signal.register), False)
            target = self.destination(cython.address(source), state)
            later = state.copy()
            later.pass_call(self.steps.mask_of(self.machine.preserved))  # Arguments may yet change.
            self.jump(address, Jump(signal.register), target, later)

    @cython.cfunc
    def write_status(self, address: Number, status: Status, state: State) -> None:
        modes = arm.modes_of(status)
        if modes is None:
            self.add_problem("code", address, "a change to an unknown mode")
        elif mode_bits(modes) != state.modes:
            state.modes, state.slots.count = mode_bits(modes), 0

    # Leaving a block

    @cython.cfunc
    def call(self, row: InstructionRef, call: Call, target: ValueRef, state: State) -> cython.bint:
        if target.kind == NUMBER and self.is_subroutine(row, target.base, call.link):
            self.helper_link = link = row.following.address | self.thumb_bit
            self.context.links.add(link)
            state.put(self.steps.number_of(call.link), self.rows.number(link))
            self.flow(target.base, state)
            return False
        callee = self.unknown_callee
        if not self.hands_over(target):
            callee = self.add_site(row.address, state.depth(), target, state)
        self.pass_call(callee, state)
        if callee.returns_twice:
            state.expect_second_return()
        return callee.returns

    @cython.cfunc
    def pass_call(self, callee: Summary, state: State) -> None:
        state.pass_call(self.steps.mask_of(callee.preserved))
        if (exits := callee.exit_modes) is not SAME_MODE:
            state.modes = mode_bits(exits - SAME_MODE) | (state.modes if AS_ENTERED in exits else 0)

    @cython.cfunc
    def is_subroutine(self, row: InstructionRef, target: Number, link: str) -> cython.bint:
        """Thumb-1 jumps far with `bl`, and libgcc calls parts of the function that it is in."""
        if self.pushed_by_call:
            return False
        if link != self.machine.link or self.program.name_at(target).startswith(HELPERS):
            return True
        if target in self.program.functions:
            return False
        home = self.program.code.at(target)
        return (
            home is not None
            and home in (self.function, self.program.code.at(row.address))
            and home.start in self.program.sized
        )

    @cython.cfunc
    def destination(self, source: SourceRef, state: State) -> ValueRef:
        """A null pointer becomes the empty choice: calls to missing weak functions are guarded."""
        rows, program = self.rows, self.program
        target, is_direct = state.value(source), source.constant != cython.NULL
        if target.kind != NUMBER:
            return target
        if target.base:
            return rows.number(target.base - (target.base & self.thumb_bit))
        is_even = not self.thumb_bit or program.mode_at(0) == b"a"
        is_callable = 0 in program.functions and program.image.entry and is_even
        return (
            target if is_callable or (is_direct and program.is_executable(0)) else rows.add(CHOICE)
        )

    @cython.cfunc
    def add_site(self, address: u64, depth: i64, target: ValueRef, state: State) -> Summary:
        arena, count, word = self.rows.arena, self.steps.arguments, self.rows.word
        room = arena.allocate((count + STACKED_ARGUMENTS) * cython.sizeof(ValueRef))
        arguments = cython.cast(ValueRefs, room)
        for at in range(count):
            arguments[at] = state.get(FIRST_ARGUMENT + at)
        for at in range(STACKED_ARGUMENTS):
            arguments[count + at] = state.word_at(cython.cast(i64, at) * word - depth)
        sites = cython.address(self.block.found.sites)
        added = push(arena, sites, cython.sizeof(SiteRow))
        sites.data[added] = SiteRow(address, depth, state.modes, target, arguments)
        self.block.uses_other_stack |= state.switched
        return self.summary_of(target.base) if target.kind == NUMBER else self.unknown_callee

    @cython.cfunc
    def jump(self, address: u64, jump: Jump, target: ValueRef, state: State) -> None:
        if is_as_entered(target, self.steps.link):
            self.leave(address, state, state.depth())
        elif target.kind != NUMBER:
            self.jump_indirectly(address, jump, target, state)
        elif not self.thumb_bit or target.base < EXCEPTION_RETURNS:
            self.jump_to(address, target.base, state)
        elif (following := unstack_own_frame(target.base, state)) is not None:
            self.flow(following, state)
        else:
            self.leave(address, state, state.depth())

    @cython.cfunc
    def jump_indirectly(self, address: Number, jump: Jump, target: ValueRef, state: State) -> None:
        if self.hands_over(target):
            return
        if is_resuming(target, state):
            self.resume(state)
            return
        known: Value = self.rows.as_object(target)
        if cases := self.cases_of(known, address):
            self.block.switches += (state.copy(),)
            # A table that was read too far gives addresses at random.
            for case in [case for case in cases if not self.listing.splits_instruction(case)]:
                self.jump_to(address, case, state)
            return
        ways = members(known)
        local = {way for way in ways if isinstance(way, int) and way in self.context.links}
        for link in sorted(local):
            self.flow(link & ~self.program.thumb_bit, state)
        rest = ways - local - {Argument(self.machine.link)}
        is_return = jump.returns and not self.pops_own_word(target, state)
        if rest and (not is_return or [one for one in rest if self.is_pointer(one)]):
            self.block.unresolved_jumps += (state.copy(),)
            self.tail_call(address, target, state)
        elif ways - local:
            self.leave(address, state, state.depth())

    @cython.cfunc
    def pops_own_word(self, target: ValueRef, state: State) -> cython.bint:
        """Thumb-1 jumps with no spare register by pushing the address and popping it into `pc`."""
        if not self.thumb_bit or state.switched or target.kind == ANYTHING:
            return False
        if not state.has_depth() or state.depth() != 0:
            return False
        link = self.steps.link
        return state.word_at(-self.rows.word) == target and is_as_entered(state.get(link), link)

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
            self.block.add_exit(0)

    @cython.cfunc
    def hands_over(self, target: ValueRef) -> cython.bint:
        """Whether a Cortex-M is given a stack pointer and a reset from outside the image."""
        switch = self.block.foreign_switch
        if switch is None or not (is_foreign(target) and self.program.vectors):
            return False
        self.block.problems = tuple([one for one in self.block.problems if one is not switch])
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
    def jump_to(self, address: u64, target: u64, state: State) -> None:
        if self.is_inside(target):
            self.flow(target, state)
            return
        is_label = state.switched and target not in self.program.sized  # As in a scheduler.
        callee = None if is_label else self.program.functions.get(target)
        is_whole = callee and not (COLD in callee.name or callee.name.startswith(PARTS))
        if (is_whole and self.has_no_frame(state)) or target in self.program.outside:
            self.tail_call(address, self.rows.number(target), state)
        else:
            self.flow(target, state)

    @cython.cfunc
    def has_no_frame(self, state: State) -> cython.bint:
        """Whether a jump from here can be a tail call: the frame is gone, or this is a helper."""
        link = state.get(self.steps.link)
        in_helper = link.kind == NUMBER and link.base in self.context.links
        return in_helper or (state.has_depth() and state.depth() == self.pushed_by_call)

    @cython.cfunc
    def tail_call(self, address: Number, target: ValueRef, state: State) -> None:
        depth: i64 = state.depth() - self.pushed_by_call
        callee = self.add_site(address, max(depth, 0), target, state)
        self.context.returns_twice |= bool(callee.returns_twice)
        if callee.returns:
            after: State = state.copy()
            self.pass_call(callee, after)
            # Assembly may set the link register itself, to go on from there.
            ways = members(self.value_in(self.machine.link, state))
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
    def leave(self, address: u64, state: State, depth: i64) -> None:
        self.block.uses_other_stack |= state.switched
        if depth > 0 and not self.is_guessing:
            self.add_problem("code", address, f"a return that leaves {depth} bytes on the stack")
        self.exit_modes |= state.modes
        self.block.add_exit(state.unchanged_registers())

    @cython.cfunc
    def summarize(self) -> Summary:
        summary, context = self.summary, self.context
        self.blocks.summarize(summary)
        summary.exit_modes = mode_set(self.exit_modes) if self.exit_modes else SAME_MODE
        summary.returns_twice = context.returns_twice
        summary.frame = max(summary.frame, -context.lowest)
        if self.is_guessing and self.blocks.has_unresolved_jumps():
            # The jump may also have led to known code, with other values in the registers.
            unknown = (None,) * len(self.machine.arguments)
            modes = mode_set(self.exit_modes) | SAME_MODE
            summary.sites.append(Site(self.function.start, summary.frame, None, unknown, (), modes))
        summary.process_stack = context.process_stack
        summary.vector_tables = context.vector_tables
        summary.stored_functions = context.stored_functions
        return summary
