"""The one layout engine: it runs a list of statements and gives everything an address.

It follows GNU ld (its manual, "Output Section Address" and "Output Section LMA"), because vendors'
scripts are written for it. Problems are returned as data, so that reports can still be written.
"""

from __future__ import annotations

from fitlink.diagnostics import Diagnostic, error, show
from fitlink.elf import constants as elf
from fitlink.model import kinds
from fitlink.model.handles import SectionHandle, find_symbol
from fitlink.model.statements import (
    DISCARD,
    DOT,
    Assertion,
    Assignment,
    Data,
    Fill,
    OutputSection,
    Region,
    Rule,
)
from fitlink.passes.segments import Segments
from fitlink.script.evaluator import ABSOLUTE, MASK, Evaluator, address, align_up

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.files import InputFile
    from fitlink.model.statements import Expression, Script
    from fitlink.passes.declare import Bounds, Declarations
    from fitlink.script.evaluator import Value
    from fitlink.targets.base import Target

MOST_PASSES = 64


class Layout:
    def __init__(
        self,
        script: Script,
        target: Target,
        declarations: Declarations,
        bounds: Bounds,
        objects: list[InputFile],
    ) -> None:
        self.script = script
        self.graph = target.graph
        self.target = target
        self.declarations = declarations
        self.bounds = bounds
        self.state = Evaluator(self.graph, script, target.options, target.code_bit)
        self.state.overridden = declarations.overridden
        self.outputs = self.state.outputs
        self.regions = list(dict.fromkeys(script.regions.values()))
        self.segments = Segments(script, target, self.state, objects)
        self.anywhere = Region(b"*default*", 0, MASK, "")
        self.last_in: dict[Region, OutputSection] = {}
        self.homes: dict[bytes, OutputSection] = {}  # The section that each symbol moves with.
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
        before: dict[bytes, object] = {}
        for _ in range(MOST_PASSES):
            self._run_pass()
            header_size = state.header_size
            self.segments.plan()
            if not state.looked_ahead and header_size == state.header_size:
                return
            after = self._snapshot()
            if after == before:
                return
            earlier, before = before, after
        moving = [name for name, value in after.items() if value != earlier.get(name)]
        raise error("unsettled", f"the layout does not settle: {show(moving[0])} keeps changing")

    def _snapshot(self) -> dict[bytes, object]:
        state = self.state
        values: dict[bytes, object] = {
            name: address(value) for name, value in state.assigned.items()
        }
        for section in self.outputs:
            values[b"%s (section %d)" % (section.name, section.number)] = (
                section.address,
                section.load_address,
                section.size,
            )
        for region in self.regions:
            values[b"the region " + region.name] = region.origin, region.length
        values[b"the size of the headers"] = state.header_size
        return values

    def _align_thread_data(self) -> None:
        """Each thread's copy is aligned as a whole, so the image must start on that boundary."""
        local = [
            section for section in self.outputs if section.present and section.flags & elf.SHF_TLS
        ]
        if local:
            local[0].input_alignment = max(section.input_alignment for section in local)

    def _run_pass(self) -> None:
        state = self.state
        self._place_regions()
        state.problems = [problem for problem in state.problems if problem.facts.get("region")]
        state.assigned_last_pass, state.assigned = state.assigned, {}
        state.dot = state.placed = self.anywhere.next = self.thread_zeros_end = 0
        state.relro_start = state.relro_end = None
        self.last_in.clear()
        self.previous = ABSOLUTE
        earlier = None
        for statement in self.script.statements:
            if isinstance(statement, OutputSection):
                self._choose_regions(statement, earlier)
                self._output_section(statement)
                state.placed, earlier = statement.number, statement
            else:
                self._simple(statement)
        self._define_symbols()

    def _place_regions(self) -> None:
        """A region may use any symbol of the script, with the value that the last pass gave it."""
        state = self.state
        state.problems = []
        for region in self.regions:
            region.origin = region.next = state.address_of(region.origin_expression, region.place)
            region.length = state.address_of(region.length_expression, region.place)
        for problem in state.problems:
            problem.facts["region"] = True
        state.looked_ahead = bool(self.regions)

    def _simple(self, statement: Assignment | Assertion) -> None:
        state = self.state
        state.place = statement.place
        if isinstance(statement, Assertion):
            state.check(statement.condition, statement.message)
        elif statement.name == DOT:
            self._move_dot(state.evaluate(statement.value))
            statement.result = state.dot
        elif statement.active:
            offset, base = state.evaluate(statement.value)
            state.assigned[statement.name] = offset, base or state.section
            statement.result = address(state.assigned[statement.name])
            self.homes[statement.name] = base if base and base is not ABSOLUTE else self.previous
            if isinstance(statement.value, bytes):
                self._copy_type(statement.name, statement.value)

    def _copy_type(self, name: bytes, original: bytes) -> None:
        """`a = b` makes an alias, so a function stays one."""
        source = find_symbol(self.graph, original)
        if source:
            self.declarations.symbols[name].type = source.type

    def _move_dot(self, value: Value) -> None:
        state = self.state
        offset, base = value
        new = address((offset, base or state.section))
        if state.section is ABSOLUTE:
            self.anywhere.next = new
        elif new < state.dot:
            state.problem(f"cannot move the location counter backwards, from {state.dot} to {new}")
            return
        else:
            self._pad(state.dot, new)
        state.dot = new

    def _pad(self, start: int, end: int) -> None:
        if self.fill and end > start:
            self.state.section.literals.append((start, end - start, self.fill))

    def _define_symbols(self) -> None:
        declarations = self.declarations
        for name, value in self.state.assigned.items():
            symbol, place = declarations.symbols[name], address(value)
            place |= self.target.code_bit if symbol.type == elf.STT_FUNC else 0
            home = self.homes[name]
            if name not in declarations.relative:
                symbol.define(kinds.ABSOLUTE, place)
            else:
                home = self.outputs[0] if home is ABSOLUTE and self.outputs else home
                symbol.define(home.anchor or kinds.ABSOLUTE, (place - home.address) & MASK)
        self.bounds.update()

    def _choose_regions(self, section: OutputSection, earlier: OutputSection | None) -> None:
        state = self.state
        state.place = section.place
        section.load_region = (
            state.region(section.load_region_name) if section.load_region_name else None
        )
        section.region = state.region(section.region_name) if section.region_name else None
        if section.start is not None:
            return
        section.region = section.region or section.load_region
        # Sections that follow one another in a region are stored one after another too.
        if (
            earlier
            and earlier.region is section.region
            and not section.load_region
            and section.load_start is None
        ):
            section.load_region = earlier.load_region if section.region else None
        if not section.region and self.regions and section.allocated:
            section.region = next(
                (region for region in self.regions if _suits(region, section)), None
            )
            if not section.region and section.present and section.extent:
                notes = ["end its statement with >REGION, or give a region attributes that suit it"]
                state.problem(f"no memory region is given for {show(section.name)}", notes)

    def _output_section(self, section: OutputSection) -> None:
        state = self.state
        if section.name == DISCARD:
            return
        region = section.region or self.anywhere
        stated = self._alignment(section.align, section)
        forced = self._alignment(section.subalign, section) if section.subalign is not None else 0
        section.alignment = max(stated, section.input_alignment)
        outside = state.dot
        if section.start is not None:
            unaligned, alignment = state.address_of(section.start, section.place), stated
        elif section.allocated or section.kind == "INFO" or not section.input_count:
            unaligned, alignment = region.next, section.alignment
        else:
            unaligned, alignment = 0, 1
        if section.flags & elf.SHF_TLS and not section.stored and section.start is None:
            unaligned = max(unaligned, self.thread_zeros_end)
        section.address = align_up(unaligned, alignment) & MASK
        SectionHandle(self.graph, section.anchor).address = section.address
        self._contents(section, forced)
        self._load_address(
            section,
            alignment if section.load_region in (None, section.region) else stated,
            section.address - unaligned,
        )

        if not section.present and not any(
            isinstance(each, Assignment) and each.active and each.name != DOT
            for each in section.commands
        ):
            state.dot = outside
        elif section.allocated or not section.input_count:
            self._advance(section, region)
        else:
            state.dot = section.address + section.size if section.kind == "INFO" else outside

    def _alignment(self, expression: Expression | None, section: OutputSection) -> int:
        if expression is None:
            return 1
        wanted = self.state.address_of(expression, section.place)
        return 1 << min(max(wanted - 1, 0).bit_length(), 63)

    def _contents(self, section: OutputSection, forced_alignment: int) -> None:
        state = self.state
        state.section, state.dot = section, section.address
        section.literals = []
        self.fill = self._pattern(section.fill) if section.fill else b""
        if section.present and section.allocated:
            self.previous = section
        for command in section.commands:
            if isinstance(command, Rule):
                if command.members:
                    self._rule(command, forced_alignment)
            elif isinstance(command, Data):
                state.place = command.place
                command.address, command.result = state.dot, address(state.evaluate(command.value))
                value = command.result.to_bytes(8, "little")
                section.literals.append((state.dot, command.size, value[: command.size]))
                state.dot += command.size
            elif isinstance(command, Fill):
                self.fill = self._pattern(command)
            else:
                self._simple(command)
        section.size = state.dot - section.address
        state.section = ABSOLUTE
        if state.dot > 1 << 8 * self.target.word_size:
            state.place = section.place
            state.problem(
                f"{show(section.name)} runs past the end of the address space", code="overflow"
            )
            section.size = 0

    def _rule(self, rule: Rule, forced_alignment: int) -> None:
        state = self.state
        start, state.dot = state.dot, rule.members.place(min(state.dot, MASK), forced_alignment)
        for number in rule.members.to_list() if self.fill else ():
            member = SectionHandle(self.graph, number)
            self._pad(start, member.address)
            start = member.address + member.size

    def _pattern(self, fill: Fill) -> bytes:
        return fill.pattern or (
            self.state.address_of(fill.value, fill.place) & 0xFFFF_FFFF
        ).to_bytes(4, "big")

    def _load_address(self, section: OutputSection, alignment: int, padding: int) -> None:
        """Unless the script says, a section is stored as far from its address as the last was."""
        region = section.region or self.anywhere
        last = self.last_in.get(region)
        place = section.address
        if section.load_start is not None:
            place = self.state.address_of(section.load_start, section.place)
        elif section.load_region:
            start = section.load_region.next
            place = start + padding if section.align_with_input else align_up(start, alignment)
        elif last and section.overlay and section is not section.overlay[0]:
            place = align_up(last.load_address + last.size, alignment)
        elif (
            last
            and section.allocated
            and not (section.size and section.address + section.size <= last.address)
        ):
            place = align_up(section.address + last.load_address - last.address, alignment)
        section.load_address = place & MASK

        displaced = (
            section.address >= last.address if last else section.address != section.load_address
        )
        counts = (
            section.allocated and section.extent == section.size and (section.size or displaced)
        )
        if not section.load_region and (
            counts or (section.overlay and section is section.overlay[0])
        ):
            self.last_in[region] = section

    def _advance(self, section: OutputSection, region: Region) -> None:
        state = self.state
        state.dot = section.address + section.extent
        if section.extent != section.size:
            self.thread_zeros_end = section.address + section.size
        if section.overlay and section is section.overlay[-1]:
            state.dot = section.address + max(each.size for each in section.overlay)
        if not section.allocated:
            return
        region.next = state.dot
        stored_in = section.load_region
        if stored_in and stored_in is not region and (section.stored or section.align_with_input):
            stored_in.next = section.load_address + section.extent


def _suits(region: Region, section: OutputSection) -> bool:
    writable, code = section.flags & elf.SHF_WRITE, section.flags & elf.SHF_EXECINSTR
    letters = {
        "a",
        "i" if section.stored else "a",
        "x" if code else "a",
        "r" if not writable else "a" if code else "w",
    }
    return not letters.isdisjoint(region.accepts) and letters.isdisjoint(region.rejects)
