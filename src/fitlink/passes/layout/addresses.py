"""The one layout engine: it runs a list of statements and gives everything an address.

It follows GNU ld (its manual, "Output Section Address" and "Output Section LMA"), because vendors'
scripts are written for it. Problems are returned as data, so that reports can still be written.
"""

from __future__ import annotations

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.model.statements import (
    Assertion,
    Assignment,
    Data,
    Fill,
    OutputSection,
    Region,
    Rule,
    Script,
)
from cython.cimports.fitlink.native.types import u64
from cython.cimports.fitlink.script.evaluator import Evaluator, address

from fitlink.diagnostics import Diagnostic, error, show
from fitlink.model.handles import SymbolHandle, find_symbol
from fitlink.model.statements import DISCARD, DOT
from fitlink.passes.layout.segments import Segments
from fitlink.script.evaluator import ABSOLUTE, MASK, MOST_PASSES, align_up, operands

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.options import Options
    from fitlink.model.statements import Expression
    from fitlink.passes.inputs.loaded import Inputs
    from fitlink.passes.symbols.linker_symbols import Declarations, StartStopSymbols
    from fitlink.script.evaluator import Value
    from fitlink.targets.base import Target

PASSES_TO_SHRINK = 4  # After this many passes the headers may only grow, so that they settle.
DEBUGGING = (b".debug", b".stab")  # References to them are offsets, so they must start at 0.


@cython.final
@cython.cclass
class Layout:
    script = cython.declare(Script, visibility="readonly")
    graph = cython.declare(Graph, visibility="readonly")
    options: Options = cython.declare(object, visibility="readonly")  # type: ignore
    target: Target = cython.declare(object, visibility="readonly")  # type: ignore
    state = cython.declare(Evaluator, visibility="readonly")
    outputs = cython.declare(list[OutputSection], visibility="readonly")
    regions = cython.declare(list[Region], visibility="readonly")
    segments: Segments = cython.declare(object, visibility="readonly")  # type: ignore
    declarations: Declarations = cython.declare(object, visibility="readonly")  # type: ignore
    collected: set[bytes]
    end_of_memory: int
    bounds: StartStopSymbols
    anywhere: Region  # The whole address space, for sections that are in no region.
    last_in: dict[Region, OutputSection]  # What the next load address in each region follows.
    code_bits: dict[bytes, int]  # Of each alias of a function.
    homes: dict[bytes, OutputSection]  # The section that each symbol moves with.
    previous: OutputSection  # The last loaded section that this pass has begun.
    fill: bytes
    thread_zeros_end: int
    stated_regions: list[Region | None]
    followed: set[OutputSection]  # Empty sections whose addresses decide the next one's.
    spans: dict[Rule, tuple[int, int, int]]  # How each was last placed: start, alignment and end.

    def __init__(
        self, inputs: Inputs, target: Target, declarations: Declarations, bounds: StartStopSymbols
    ) -> None:
        self.graph = inputs.graph
        self.script = script = inputs.script
        self.options = inputs.options
        self.target = target
        self.declarations = declarations
        self.collected = declarations.collected
        self.end_of_memory = min(1 << 8 * target.word_size, MASK - 1)
        self.bounds = bounds
        self.state = Evaluator(self.graph, script, self.options, target.cpu.code_bit)
        self.state.overridden = declarations.overridden
        self.outputs = self.state.outputs
        self.regions = list(dict.fromkeys([*script.regions.values(), *script.memories]))
        self.segments = Segments(self.state, target, inputs.objects)
        self.anywhere = Region(b"*default*", 0, MASK, "")
        self.last_in = {}
        self.homes = {}
        self.code_bits = {}
        self.previous = ABSOLUTE
        self.fill = b""
        self.thread_zeros_end = 0

    @property
    def problems(self) -> list[Diagnostic]:
        return self.state.problems

    def assign(self) -> None:
        """Run the statements until a pass has used only values that turned out right."""
        state = self.state
        self._align_thread_data()
        self.spans = {}
        if not state.header_size and not self.script.replaces_default:
            self.segments.guess_header_size()
        before: dict[bytes | OutputSection, object] = {}
        for number in range(MOST_PASSES):
            if not number or self._may_move():
                self._run_pass()
            header_size = state.header_size
            self.segments.plan(may_shrink=number < PASSES_TO_SHRINK)
            if not state.looked_ahead and header_size == state.header_size:
                return
            if not self._may_move():
                continue
            after = self._snapshot()
            if after == before:
                return
            earlier, before = before, after
        moving = [name for name, value in after.items() if value != earlier.get(name)]
        what = moving[0]
        name = what if isinstance(what, bytes) else b"%s (section %d)" % (what.name, what.number)
        raise error("unsettled", f"the layout does not settle: {show(name)} keeps changing")

    @cython.cfunc
    def _may_move(self) -> bool:
        """Once nothing else moves, the size of the headers matters to few scripts' addresses."""
        state = self.state
        return state.looked_ahead or state.uses_header_size or self.script.segments is not None

    @cython.cfunc
    def _snapshot(self) -> dict[bytes | OutputSection, object]:
        state = self.state
        values: dict[bytes | OutputSection, object] = {
            name: address(value) for name, value in state.assigned.items()
        }
        for section in self.outputs:
            values[section] = section.address, section.load_address, section.size
        for region in self.regions:
            values[b"the region " + region.name] = region.origin, region.length
        values[b"the size of the headers"] = state.header_size
        return values

    @cython.cfunc
    def _align_thread_data(self) -> None:
        """Each thread's copy is aligned as a whole, so the image must start on that boundary."""
        local = [each for each in self.outputs if each.present and each.flags & elf.SHF_TLS]
        if local:
            local[0].input_alignment = max([section.input_alignment for section in local])

    @cython.cfunc
    def _run_pass(self) -> None:
        state = self.state
        state.problems, state.looked_ahead = [], False
        self.stated_regions = self._stated_regions()
        self.followed = self._followed()
        self._place_regions()
        state.assigned_last_pass, state.assigned = state.assigned, {}
        state.dot = state.placed = self.anywhere.next = self.thread_zeros_end = 0
        state.relro_start = state.relro_end = None
        self.last_in.clear()
        self.previous = ABSOLUTE
        for statement in self.script.statements:
            if isinstance(statement, OutputSection):
                section: OutputSection = statement
                if _is_unused(section) and not self.stated_regions[section.number - 1]:
                    self._pass_over(section)
                else:
                    self._output_section(section)
                state.placed = section.number
            else:
                self._run_statement(statement)
                self.anywhere.next = state.dot  # GNU ld does so even after setting a symbol.
        self._define_symbols()

    @cython.cfunc
    def _place_regions(self) -> None:
        """A region may use any symbol of the script, with the value that the last pass gave it."""
        state = self.state
        for region in self.regions:
            region.origin = region.next = state.address_of(region.origin_expression, region.place)
            region.length = state.address_of(region.length_expression, region.place)
            state.looked_ahead |= not isinstance(region.origin_expression, int)
            state.looked_ahead |= not isinstance(region.length_expression, int)

    @cython.cfunc
    def _run_statement(self, statement: Assignment | Assertion) -> None:
        state = self.state
        state.symbols_read.clear()
        if isinstance(statement, Assertion):
            state.place = statement.place
            state.check(statement.condition, statement.message)
            return
        assignment: Assignment = statement
        state.place = assignment.place
        if assignment.name == DOT:
            self._move_dot(state.evaluate(assignment.value))
            assignment.result = state.dot & MASK
        elif assignment.name in self.collected:
            state.assigned[assignment.name] = 0, ABSOLUTE  # It is still DEFINED.
        elif assignment.active:
            self._set_symbol(assignment)

    @cython.cfunc
    def _set_symbol(self, assignment: Assignment) -> None:
        state, name = self.state, assignment.name
        known = len(state.problems)
        offset, base = state.evaluate(assignment.value)
        # A failed assignment defines nothing, or `a += 1` would find a defined in the next pass.
        if any([each.code == "undefined-symbol" for each in state.problems[known:]]):
            return
        state.assigned[name] = offset, base or state.section
        assignment.result = address(state.assigned[name])
        self.homes[name] = base if base and base is not ABSOLUTE else self.previous
        # `a = b` makes an alias, so a function stays one. In GNU ld, so does `a = b + 4`.
        read = state.symbols_read
        if len(read) == 1 and (original := find_symbol(self.graph, read[0])):
            self.declarations.symbols[name].type = original.type
            self.code_bits[name] = self._code_bit(read[0], original)

    @cython.cfunc
    def _code_bit(self, name: bytes, symbol: SymbolHandle) -> int:
        """What a function's address adds to its place. On Arm, only a Thumb function adds 1."""
        overridden = self.declarations.overridden.get(name)
        value = self.code_bits.get(name, overridden[1] if overridden else symbol.value)
        return value & self.target.cpu.code_bit if symbol.type == elf.STT_FUNC else 0

    @cython.cfunc
    def _move_dot(self, value: Value) -> None:
        state = self.state
        offset, base = value
        new = address((offset, base or state.section))
        section = state.section
        if section is not ABSOLUTE:
            if new < state.dot:
                move = f"from {state.dot:#x} to {new:#x}"
                state.problem(f"cannot move the location counter backwards, {move}")
                return
            self._pad(state.dot, new)
            if new > state.dot and not section.allocated and section.kind != "INFO":
                section.flags |= elf.SHF_ALLOC
                section.reserves = state.looked_ahead = True
        state.dot = new

    @cython.cfunc
    def _pad(self, start: int, end: int) -> None:
        if self.fill and end > start:
            self.state.section.literals.append((start, end - start, self.fill))

    @cython.cfunc
    def _define_symbols(self) -> None:
        declarations = self.declarations
        for name, value in self.state.assigned.items():
            if name in declarations.collected:
                continue
            symbol, place = declarations.symbols[name], address(value)
            place |= self._code_bit(name, symbol)
            home = self.homes[name]
            if name not in declarations.relative:
                symbol.define(kinds.ABSOLUTE, place)
            else:
                home = self.outputs[0] if home is ABSOLUTE and self.outputs else home
                symbol.define(home.anchor or kinds.ABSOLUTE, (place - home.address) & MASK)
        self.bounds.update()

    @cython.cfunc
    def _stated_regions(self) -> list[Region | None]:
        """Look up each section's regions, and return those in which the script says they run."""
        state = self.state
        regions: list[Region | None] = []
        before: tuple[Region | None, Region | None] = None, None
        for section in self.outputs:
            state.place = section.place
            region = state.region(section.region_name) if section.region_name else None
            stored_in = state.region(section.load_region_name) if section.load_region_name else None
            if section.start is None or section.overlay:
                region = region or stored_in
            # Sections that follow one another in a region are stored one after another too.
            if region is before[0] and section.start is None and section.load_start is None:
                stored_in = stored_in or before[1]
            if section.input_count or not section.orphan:  # The linker's empty tables don't count.
                before = region, stored_in
            section.load_region = stored_in
            regions.append(region)
        return regions

    @cython.cfunc
    def _followed(self) -> set[OutputSection]:
        """Find the empty sections whose addresses still move the location counter.

        For example, .bss belongs in RAM even if only an empty .data before it says where that is.
        """
        followed: set[OutputSection] = set()
        uses_dot = False
        section: OutputSection
        for section in reversed(self.outputs):
            if section.present and section.start is None:
                uses_dot = section.allocated and not self.stated_regions[section.number - 1]
            elif section.present:
                uses_dot = _reads_dot(section.start)
            elif uses_dot and section.start is not None and (section.place or section.start):
                followed.add(section)
        return followed

    @cython.cfunc
    def _pass_over(self, section: OutputSection) -> None:
        """All that `_output_section` would do with it. Most of the default layout is unused."""
        start: u64 = min(self.anywhere.next, MASK)
        section.address = section.load_address = start
        section.size, section.alignment, section.region = 0, 1, None
        self.graph.sections[section.anchor].address = start
        for command in section.commands:
            if isinstance(command, Rule):
                rule: Rule = command
                for i in range(rule.members.ids.count):
                    self.graph.sections[rule.members.ids.data[i]].address = start

    @cython.cfunc
    def _output_section(self, section: OutputSection) -> None:
        state = self.state
        if section.name == DISCARD:
            return
        section.region = self.stated_regions[section.number - 1]
        regions = self.script.regions
        if regions and not section.region and section.start is None and _uses_region(section):
            suitable = [each for each in regions.values() if _suits(each, section)]
            section.region = suitable[0] if suitable else None
        region: Region = section.region or self.anywhere
        stated = self._alignment(section.align, section)
        forced = self._alignment(section.subalign, section) if section.subalign is not None else 0
        section.alignment = max(stated, section.input_alignment, section.input_count and forced)
        if section.start is not None:
            unaligned, alignment = state.address_of(section.start, section.place), stated
        elif not section.flags & elf.SHF_ALLOC and section.name.startswith(DEBUGGING):
            unaligned, alignment = 0, 1
        else:
            unaligned, alignment = region.next, section.alignment
            if section.flags & elf.SHF_TLS and not section.stored:
                unaligned = max(unaligned, self.thread_zeros_end)
        section.address = align_up(unaligned, alignment) & MASK
        self.graph.sections[section.anchor].address = section.address

        outside = state.dot
        self._contents(section, forced)
        takes_part = section.present or _defines_symbol(section)
        state.dot = section.address if takes_part or section.start is not None else outside
        load_alignment = alignment if section.load_region in (None, section.region) else stated
        self._load_address(section, load_alignment, section.address - unaligned)
        # An unloaded section moves the location counter only if a script lays it out.
        if takes_part and (section.flags & elf.SHF_ALLOC or section.place):
            self._advance(section, region)
        elif section not in self.followed:
            state.dot = outside

    @cython.cfunc
    def _alignment(self, expression: Expression | None, section: OutputSection) -> int:
        if expression is None:
            return 1
        wanted = self.state.address_of(expression, section.place)
        return 1 << min(max(wanted - 1, 0).bit_length(), 63)

    @cython.cfunc
    def _contents(self, section: OutputSection, forced_alignment: int) -> None:
        state = self.state
        state.section, state.dot = section, section.address
        section.literals = []
        self.fill = self._pattern(section.fill) if section.fill else b""
        if section.present and section.flags & elf.SHF_ALLOC:
            self.previous = section
        for command in section.commands:
            if isinstance(command, Rule):
                self._rule(command, forced_alignment)
            elif isinstance(command, Data):
                command.address = state.dot & MASK
                command.result = state.address_of(command.value, command.place)
                value = command.result.to_bytes(8, "little")
                section.literals.append((state.dot, command.size, value[: command.size]))
                state.dot += command.size
            elif isinstance(command, Fill):
                self.fill = self._pattern(command)
            else:
                self._run_statement(command)
        section.size = state.dot - section.address
        state.section = ABSOLUTE
        if section.size and not section.present:  # Its empty inputs needed aligning.
            section.present = state.looked_ahead = True
        if state.dot > self.end_of_memory:
            state.place = section.place
            message = f"{show(section.name)} runs past the end of the address space"
            state.problem(message, code="too-large")
            section.size = 0

    @cython.cfunc
    def _rule(self, rule: Rule, forced_alignment: int) -> None:
        state = self.state
        if not rule.members.ids.count:
            return
        start, span = min(state.dot, MASK), self.spans.get(rule)
        if span is None or span[0] != start or span[1] != forced_alignment:
            end = rule.members.place(start, forced_alignment)
            span = self.spans[rule] = start, forced_alignment, end
        state.dot = span[2]
        if self.fill:
            for gap in rule.members.gaps(start):
                self._pad(gap[0], gap[1])

    @cython.cfunc
    def _pattern(self, fill: Fill) -> bytes:
        if fill.pattern:
            return fill.pattern
        return (self.state.address_of(fill.value, fill.place) & 0xFFFF_FFFF).to_bytes(4, "big")

    @cython.cfunc
    def _load_address(self, section: OutputSection, alignment: int, padding: int) -> None:
        """Unless the script says, a section is stored as far from its address as the last was."""
        region: Region = section.region or self.anywhere
        last: OutputSection | None = self.last_in.get(region)
        place = section.address
        is_loaded: cython.bint = section.flags & elf.SHF_ALLOC
        if section.load_start is not None:
            place = self.state.address_of(section.load_start, section.place)
        elif section.load_region:
            start = section.load_region.next
            place = start + padding if section.align_with_input else align_up(start, alignment)
        elif last and section.overlay and section is not section.overlay[0]:
            place = last.load_address + last.size
        elif last and is_loaded and not (section.size and place + section.size <= last.address):
            place = align_up(section.address + last.load_address - last.address, alignment)
        section.load_address = place & MASK

        # An empty section sets the distance too, unless it would only be a step backwards.
        counts = section.size or (
            self.state.dot >= last.address if last else section.address != section.load_address
        )
        takes_room = is_loaded and (not section.flags & elf.SHF_TLS or section.stored)
        heads_overlay = section.overlay and section is section.overlay[0]
        if not section.load_region and ((counts and takes_room) or heads_overlay):
            self.last_in[region] = section

    @cython.cfunc
    def _advance(self, section: OutputSection, region: Region) -> None:
        state = self.state
        extent = section.extent
        state.dot = section.address + extent
        if extent != section.size:
            self.thread_zeros_end = section.address + section.size
        if section.overlay and section is section.overlay[-1]:
            state.dot = section.address + max([each.size for each in section.overlay])
        if not _uses_region(section):
            return
        region.next = state.dot
        stored_in = section.load_region
        if stored_in and stored_in is not region and (section.stored or section.align_with_input):
            stored_in.next = section.load_address + (section.size if extent else 0)


@cython.cfunc
def _is_unused(section: OutputSection) -> bool:
    """Whether it is one of the linker's own statements, and holds and asks for nothing."""
    if section.input_count or section.present or section.place or section.name == DISCARD:
        return False
    if section.start is not None or section.load_start is not None or section.align is not None:
        return False
    if section.flags & elf.SHF_ALLOC or section.load_region or section.overlay:
        return False
    for command in section.commands:
        if not isinstance(command, Rule) and (
            not isinstance(command, Assignment) or cython.cast(Assignment, command).active
        ):
            return False
    return True


@cython.cfunc
def _uses_region(section: OutputSection) -> bool:
    """GNU ld counts a heap or stack that is marked (COPY), though it is not loaded."""
    return bool(section.flags & elf.SHF_ALLOC or section.was_loaded or section.overlay)


@cython.cfunc
def _reads_dot(expression: Expression | None) -> bool:
    if not isinstance(expression, tuple):
        return expression == DOT
    if expression[0] in ("ALIGN", "BLOCK", "NEXT") and len(expression) == 2:
        return True
    return any([_reads_dot(each) for each in operands(expression)])


@cython.cfunc
def _defines_symbol(section: OutputSection) -> bool:
    for command in section.commands:
        if isinstance(command, Assignment) and command.active and command.name != DOT:
            return True
    return False


@cython.cfunc
def _suits(region: Region, section: OutputSection) -> bool:
    """Whether a region's attributes accept a section. To GNU ld, "w" is any data at all."""
    writable, code = section.flags & elf.SHF_WRITE, section.flags & elf.SHF_EXECINSTR
    holds = {
        "a": section.allocated,
        "i": section.stored,
        "x": code,
        "r": not writable,
        "w": section.has_data or (section.allocated and writable and not code),
    }
    return any(map(holds.get, region.accepts)) and not any(map(holds.get, region.rejects))
