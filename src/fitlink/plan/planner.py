"""A plan's part in a link: statements and symbols go in, sizes come out, and all is placed.

The first trial link has provisional addresses, and serves to measure. What a script lays out is
then pinned, as is code, which starts where the processor does. The rest is left to the solver.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from fitlink.diagnostics import Diagnostic, LinkError, show, warning
from fitlink.elf import constants as elf
from fitlink.model import kinds
from fitlink.model.handles import SymbolHandle, find_symbol, global_symbol
from fitlink.model.statements import Assignment, OutputSection, Region, flatten
from fitlink.placement import Item, PlacementProblem
from fitlink.placement.checker import is_legal
from fitlink.placement.free import largest_run, taken
from fitlink.placement.validation import validate
from fitlink.plan import blocks, pins
from fitlink.plan.adaptation import Adaptation
from fitlink.plan.blocks import BSS, DATA, TEXT, Block, BlockLayout
from fitlink.plan.model import Plan, Stack
from fitlink.plan.placing import Placement, place
from fitlink.plan.translation import STACK, PlacedSection, Translation
from fitlink.plan.values import Mistake
from fitlink.plan.views import CoreView

if TYPE_CHECKING:
    from fitlink.model.graph import Graph
    from fitlink.model.statements import Expression, Script
    from fitlink.targets.base import Target

ENTRIES = (b"_start", b"__start", b"_main_init", b"Reset_Handler", b"reset_handler", b"Reset")
STACK_SYMBOLS = (b"__stack_low", b"__stack_high", b"_sp_start_value_DM_stack")
PROVISIONAL_ALIGNMENT = 256
PROVISIONAL_SIZE = 1 << 20  # Of a memory that has none.
# Relaxation makes sizes depend on addresses. After this many, any placement that holds is kept.
FRESH_PLACEMENTS = 3


class Planner:
    """`target` and `script` are those of the loaded inputs. Methods may raise `Mistake`."""

    def __init__(
        self,
        plan: Plan,
        target: Target,
        script: Script,
        progress: Callable[[float], None] | None,
        *,
        has_own_stack: bool,
    ) -> None:
        self.progress = progress
        self.target, self.options = target, target.options
        self.attach(target.graph, script)
        self.has_script = script.replaces_default
        # A script has its own idea of the names that start-up code uses.
        conventional = () if self.has_script else (*blocks.STACK_LOW, *blocks.STACK_HIGH)
        is_used = any(map(self.is_wanted, (*STACK_SYMBOLS, *conventional)))
        self.adapted = Adaptation(
            plan, target, progress, needs_stack=is_used or (False if has_own_stack else None)
        )
        self.plan, self.memories = self.adapted.plan, self.adapted.memories
        self.blocks: list[Block] = []
        self.entry: SymbolHandle | None = None
        self.orphans: list[OutputSection] | None = None
        self.data_alignment = PROVISIONAL_ALIGNMENT
        self.is_copied = False  # Whether start-up code fills the variables, and no loader.
        self.problem: PlacementProblem | None = None
        self.placement: Placement | None = None
        self.placements = 0
        # Raised only after the final link, whose error for an overflowing section says more.
        self.failure: LinkError | None = None

    def attach(self, graph: Graph, script: Script) -> None:
        self.graph, self.script = graph, script
        assignments = (each for each in flatten(script.statements) if isinstance(each, Assignment))
        self.assigned = {each.name: each.place for each in assignments if not each.provide}

    def definition(self, name: bytes) -> SymbolHandle | None:
        symbol = find_symbol(self.graph, name)
        return symbol if symbol and symbol.defined else None

    def is_wanted(self, name: bytes) -> bool:
        """Whether something refers to a symbol, and nothing gives it a value."""
        symbol = find_symbol(self.graph, name)
        return bool(symbol and not symbol.defined and name not in self.assigned)

    # Before a link

    def extend(self, graph: Graph, script: Script) -> None:
        """Add the plan's statements and symbols to freshly loaded inputs."""
        self.attach(graph, script)
        rooms = self.adapted.rooms()
        program = None if self.has_script else BlockLayout(self.target, self.orphans or [])
        self.blocks = self.lay_out(program, rooms) if program else []
        self.blocks += list(self.single_sections(rooms))
        for number, block in enumerate(self.blocks):
            block.head.value = self.start_of(block, self.blocks[:number])
            script.statements += [block.head, *block.statements]
        script.statements += program.parts["unloaded"] if program else []
        if not script.regions:
            for name, region in self.memories.items():
                length = region.size or (1 << 8 * self.target.word_size) - region.origin
                script.memories.append(Region(name.encode(), region.origin, length, self.plan.path))
        view = CoreView(self.plan, self.placement or self.provisional(), self.adapted.core)
        # A host would clear such sections, and PHDRS has no segment for them.
        if self.placement and not self.target.preset and script.segments is None:
            script.statements += pins.reservations(view)
        self.define_symbols(view)

    def lay_out(self, program: BlockLayout, rooms: dict[str, str]) -> list[Block]:
        script, core = self.script, self.adapted.core
        for name in sorted(self.options.section_starts.keys() - {TEXT.encode(), DATA.encode()}):
            notes = ["give it a buffer with the keys section and address"]
            raise Mistake((), f"with a plan, no option can set the address of {show(name)}", notes)
        script.replaces_default = True
        listed = [name.encode() for name in (self.adapted.limits.stack or Stack()).entries]
        script.externs += listed
        entries = filter(self.definition, [*ENTRIES, *listed, b"main"])
        script.entry = script.entry or next(entries, None)
        if self.entry:
            program.start_with(self.entry)
        tile = self.plan.memory[core].tile if core else None
        if tile and self.definition(function := b"core_%d_%d" % tile):
            script.statements += [
                Assignment(name, function, provide=True) for name in (b"main", b"_main")
            ]

        homes = {each: self.adapted.homes(each) for each in ("code", "rodata", "data", "bss")}
        found = {block.name: block for block in program.blocks(homes, rooms)}
        is_copied = any(map(self.is_wanted, [blocks.DATA_LOAD, *blocks.ALIASES[blocks.DATA_LOAD]]))
        self.is_copied = is_copied and homes["data"] != homes["code"]
        if self.is_copied:
            program.load_after_code(found[TEXT], found[DATA], self.data_alignment)
        else:
            program.load_in_place()
        return list(found.values())

    def single_sections(self, rooms: dict[str, str]) -> Iterator[Block]:
        """The blocks for rooms, and for whichever `.aie.bankN` a script leaves."""
        script, adapted = self.script, self.adapted
        scripted = {show(each.name) for each in script.outputs()}
        for name, room in rooms.items():
            if name in scripted or script.segments is not None:
                cause = f"places {name} too" if name in scripted else "has PHDRS, so must place it"
                raise Mistake(("buffer", room, "section"), f"the script {cause}")
            if all(block.name != name for block in self.blocks):
                homes = adapted.homes_of(room, self.plan.buffer[room])
                output = blocks.single_section(name)
                script.overwrites.append(output)  # Or `.bss` would take `.bss.dma` first.
                yield Block(name, "data", homes, room, [output])
        if self.target.preset and script.segments is None:
            homes = adapted.homes("data")
            for bank in range(self.memories[homes[0]].banks):
                if (name := f".aie.bank{bank}") not in {*rooms, *scripted}:
                    yield Block(name, "data", homes, None, [blocks.single_section(name)])

    def start_of(self, block: Block, earlier: list[Block]) -> Expression:
        placed = self.placement.addresses if self.placement else {}
        region = self.memories[block.homes[0]]
        if (start := self.stated_start(block)) is not None:
            if block.is_fixed and not 0 <= start - region.origin < (region.size or start + 1):
                raise Mistake((), f"-Ttext={start:#x} is outside {region.name}")
            return start
        if (block.room or block.name) in placed and not block.is_fixed:
            return placed[block.room or block.name]
        if earlier and earlier[-1].homes[0] == region.name:
            return ("ALIGN", PROVISIONAL_ALIGNMENT)
        is_vacant = not self.has_script and all(each.homes[0] != region.name for each in earlier)
        return region.origin if is_vacant else region.origin + (region.size or PROVISIONAL_SIZE)

    def stated_start(self, block: Block) -> int | None:
        return None if block.room else self.options.section_starts.get(block.name.encode())

    def provisional(self) -> Placement:
        """Nothing is solved. The stack is at the end of its memory, where it looks plausible."""
        translation = Translation(self.plan)
        regions, rules = translation.regions, translation.rules([], 0, self.target.stack_alignment)
        problem = PlacementProblem(
            list(regions.values()), [item for *_, item in rules], (), self.plan.path
        )
        validate(problem)
        homes = {item.name: (item.regions or [*regions])[0] for item in problem.items}
        addresses = {
            item.name: regions[homes[item.name]].origin if item.address is None else item.address
            for item in problem.items
        }
        if self.plan.stack and self.plan.stack.address is None:
            home = regions[homes[STACK]]
            size = next(item.size for item in problem.items if item.name == STACK)
            addresses[STACK] += max((home.size or PROVISIONAL_SIZE) - size, 0)
        return Placement(problem, addresses, homes, {}, (), optimal=False, plan=self.plan)

    def define_symbols(self, view: CoreView) -> None:
        sizes = {item.name: item.size for item, _ in view.buffers()}
        for text, value in view.symbols().items():
            name = text.encode()
            other = self.definition(name)
            if other or name in self.assigned:
                definer = other.file if other else self.assigned[name] or "an option"
                key = ("buffer", text) if text in sizes else (STACK,)
                raise Mistake(key, f"{text} is defined by the plan, and also by {definer}")
            symbol = self.define(name, value)
            if text in sizes:
                symbol.type, symbol.size = elf.STT_OBJECT, sizes[text]
        conventional: dict[bytes, int] = {}
        if stack := view.stack():
            conventional |= dict.fromkeys(blocks.STACK_LOW, stack[0])
            conventional |= dict.fromkeys(blocks.STACK_HIGH, stack[1])
        if not self.has_script:
            _, start, end = self.heap()
            conventional |= dict.fromkeys(blocks.HEAP_START, start)
            conventional |= dict.fromkeys(blocks.HEAP_END, end)
        for name, value in conventional.items():
            if self.is_wanted(name) and (name in STACK_SYMBOLS or not self.has_script):
                self.define(name, value)

    def define(self, name: bytes, value: int) -> SymbolHandle:
        if value >> 8 * self.target.word_size:
            message = f"{show(name)} would be {value:#x}, which is past the processor's addresses"
            raise Mistake((), message)
        symbol = global_symbol(self.graph, name)
        symbol.define(kinds.ABSOLUTE, value)
        return symbol

    def heap(self) -> tuple[str, int, int]:
        """The largest free run of the memory that holds the variables."""
        home = self.adapted.homes("bss")[0]
        if self.placement is None:
            return home, self.memories[home].origin, self.memories[home].origin
        home = self.placement.regions.get(BSS) or self.placement.regions.get(DATA, home)
        region, align = self.memories[home], self.target.stack_alignment
        end = region.origin + (region.size or self.placement.peaks[home])
        start, end = largest_run(taken(self.placement, home), region.origin, end)
        return home, min(start + -start % align, end), end

    # After a link

    def revise(self, stack_needed: int | None) -> bool:
        """Place what the last link measured, and say whether the next would differ from it.

        `stack_needed` is without the plan's margin.
        """
        if not self.has_script and self.orphans is None and self.learn_arrangement():
            return True
        plan, sections, ranges = self.measure()
        align = self.target.stack_alignment
        problem = Translation(plan).problem(sections, stack_needed, align)
        if problem == self.problem or (self.placements >= FRESH_PLACEMENTS and self.holds(problem)):
            return False
        try:
            self.placement = place(
                plan,
                stack_needed=stack_needed,
                stack_align=align,
                sections=sections,
                progress=self.progress,
            )
        except LinkError as failure:
            if not pins.overflows(ranges, self.memories):
                raise
            self.failure = failure
            return False
        self.problem = problem
        self.placements += 1
        pins.check_distinct(self.placement, self.memories)
        return True

    def learn_arrangement(self) -> bool:
        """Find the orphans and the entry point's section, and say whether either must move."""
        outputs = filter(pins.takes_memory, self.script.outputs())
        self.orphans = [each for each in outputs if each.orphan and not each.flags & elf.SHF_TLS]
        entry = self.definition(self.entry_name())
        starts_from_vectors = self.target.cpu.boots_from_vectors
        if entry and entry.section.id >= kinds.FIRST_SECTION and not starts_from_vectors:
            self.entry = entry if entry.section.address != self.code_start() else None
        return bool(self.orphans or self.entry)

    def entry_name(self) -> bytes:
        return self.options.entry or self.script.entry or ENTRIES[0]

    def code_start(self) -> int:
        return next(each.address for each in self.script.outputs() if each.name == TEXT.encode())

    def measure(self) -> tuple[Plan, list[PlacedSection], list[pins.Range]]:
        """The plan with its rooms aligned, the sections to place, and the ranges to keep off."""
        contents = blocks.contents_of(self.blocks, self.script.statements)
        buffers, sections = dict(self.plan.buffer), []
        floating: set[OutputSection] = set()
        for block in (block for block in self.blocks if not block.is_fixed):
            outputs = contents[block.name]
            floating.update(outputs)
            size, align = pins.extent_of(outputs, self.target.word_size)
            self.data_alignment = align if block.name == DATA else self.data_alignment
            if block.room:
                buffers[block.room] = self.adapted.as_room(block.room, size, align)
            elif outputs or block.name in self.adapted.partners:
                sections.append(
                    PlacedSection(
                        name=block.name,
                        size=size,
                        align=align,
                        content=block.content,
                        memory=block.homes[0] if len(block.homes) == 1 else None,
                        address=self.stated_start(block),
                    )
                )
        names = {STACK, *buffers, *(section.name for section in sections)}
        ranges = pins.fixed_ranges(self.script.outputs(), floating)
        sections += pins.pinned(ranges, self.memories, names)
        return replace(self.plan, buffer=buffers), sections, ranges

    def holds(self, problem: PlacementProblem) -> bool:
        """Whether the last placement is legal for these sizes too, with its heap untouched."""
        if not (old := self.placement):
            return False
        sizes = {item.name: item.size for item in old.problem.items}
        items = [
            item._replace(size=max(item.size, sizes[STACK])) if item.name == STACK else item
            for item in problem.items
        ]
        if any(item.size > sizes.get(item.name, 0) for item in items if item.address is None):
            return False
        if not self.has_script:
            home, start, end = self.heap()
            items.append(Item("the heap", end - start, regions=[home], address=start))
        fixed = [item for item in items if item.address is not None]
        addresses = {**old.addresses, **{item.name: item.address or 0 for item in fixed}}
        homes = {**{item.name: (item.regions or [""])[0] for item in fixed}, **old.regions}
        return is_legal(replace(problem, items=items), addresses, homes)

    def warnings(self) -> Iterator[Diagnostic]:
        """What the last link shows to be unlikely to work."""
        entry = self.definition(self.entry_name())
        if self.target.preset and entry and entry.address:
            message = f"a core starts at address 0, and {show(entry.name)} is at {entry.address:#x}"
            yield warning("entry-not-first", message)
        contents = blocks.contents_of(self.blocks, self.script.statements)
        for block in self.blocks:
            needs_copy = self.is_copied and any(each.stored for each in contents[block.name])
            if needs_copy and block.name != DATA and block.homes == self.adapted.homes("data"):
                message = f"start-up code copies {DATA} from flash, but nothing copies {block.name}"
                yield warning("not-copied", message, notes=["only a loader can put it in place"])
        ends = filter(None, map(self.definition, (b"end", b"_end")))
        if self.placement and any(map(self.definition, (b"_sbrk", b"sbrk"))):
            for end in (each for each in ends if each.flags & kinds.REFERENCED):
                yield from pins.heap_collisions(self.placement, show(end.name), end.address)
