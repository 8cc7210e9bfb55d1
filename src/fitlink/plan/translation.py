"""From a plan to the solver's problem: defaults are filled in, and names are looked up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fitlink.diagnostics import error
from fitlink.placement import BankedRegion, Item, PlacementProblem
from fitlink.placement.aie import BANK_SECTION, DEVICES, PROGRAM_BYTES, Device
from fitlink.plan.model import Buffer, Constraints, Memory, Plan, Stack
from fitlink.plan.values import Key, Mistake, unknown

STACK = "stack"
PROGRAM = "program"
STACK_ALIGNMENT = 16
ANY_TILE = (0, 1)  # For a tile whose position is not given, and makes no difference.


@dataclass(frozen=True, kw_only=True)
class PlacedSection(Constraints):
    """Code or data that a link places along with the plan's own items."""

    name: str
    size: int
    content: str  # "code", "rodata", "data" or "bss"


def device_of(memory: Memory) -> Device | None:
    return DEVICES[memory.preset] if memory.preset else None


def has_core(memory: Memory) -> bool:
    device = device_of(memory)
    return device is not None and device.first_window is not None


def memories_of(plan: Plan) -> dict[str, Memory]:
    """The plan's memories, with the program memory that goes with an AI Engine core."""
    memories = dict(plan.memory)
    return with_program_memory(memories) if any(map(has_core, memories.values())) else memories


def with_program_memory(memories: dict[str, Memory]) -> dict[str, Memory]:
    if not any("code" in (memory.holds or ()) for memory in memories.values()):
        memories.setdefault(PROGRAM, Memory(size=PROGRAM_BYTES, holds=("code",)))
    return memories


def region_of(name: str, memory: Memory) -> BankedRegion:
    key = ("memory", name)
    device = device_of(memory)
    if device is None:
        if memory.tile:
            raise Mistake((*key, "tile"), "only a memory with a preset has a position")
        banks = 1 if memory.banks is None else memory.banks
        return BankedRegion(name, memory.origin or 0, memory.size, banks)
    if device.staggered and not memory.tile:
        raise Mistake(
            key, f"tile = [column, row] is missing: on {memory.preset} it sets the origin"
        )
    window = device.window(memory.tile or ANY_TILE, memory.tile or ANY_TILE)
    if window is not None and memory.origin not in (None, window):
        raise Mistake((*key, "origin"), f"the core sees this memory at {window:#x}")
    if memory.size not in (None, device.size):
        raise Mistake((*key, "size"), f"{memory.preset} has {device.size} bytes")
    banks = device.banks if memory.banks is None else memory.banks
    return BankedRegion(name, window or memory.origin or 0, device.size, banks)


class Translation:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.memories = memories_of(plan)
        self.regions = {name: region_of(name, memory) for name, memory in self.memories.items()}
        self.holders: dict[str, tuple[str, ...]] = {}
        positions: dict[tuple[int, int], str] = {}
        for name, memory in self.memories.items():
            if memory.tile and positions.setdefault(memory.tile, name) != name:
                raise Mistake(("memory", name, "tile"), f"{positions[memory.tile]} is there too")

    def problem(
        self, sections: Sequence[PlacedSection], needed: int | None, stack_align: int
    ) -> PlacementProblem:
        rules = self.rules(sections, needed, stack_align)
        items = [item for _, _, item in rules]
        return PlacementProblem(
            list(self.regions.values()), items, list(pairs(rules)), self.plan.path
        )

    def rules(
        self, sections: Sequence[PlacedSection], needed: int | None, stack_align: int
    ) -> list[tuple[Key, Constraints, Item]]:
        if not self.memories:
            raise Mistake((), "there is no memory to place anything in", ["add [memory.NAME]"])
        rules: list[tuple[Key, Constraints, Item]] = [
            (("buffer", name), buffer, self.buffer_item(name, buffer))
            for name, buffer in self.plan.buffer.items()
        ]
        if stack := self.plan.stack:
            rules.append(((STACK,), stack, self.stack_item(stack, needed, stack_align)))
        for section in sections:
            key = ("section", section.name)
            homes = self.homes(key, section, section.content)
            banks = self.banks(key, section, homes, section.name)
            item = item_of(section.name, section.size, section.align or 1, section, homes, banks)
            rules.append((key, section, item))
        return rules

    def holding(self, content: str) -> tuple[str, ...]:
        """The memories that say they hold this; failing those, the ones that can."""
        holds = {name: memory.holds for name, memory in self.memories.items()}
        named = [name for name, each in holds.items() if each and content in each]
        writable = {"data", "bss"} if content != "code" else set()
        able = [name for name, each in holds.items() if each is None or writable & set(each)]
        return tuple(named or able) or (self.holding("code") if content == "rodata" else ())

    def homes(self, key: Key, placed: Constraints, content: str) -> tuple[str, ...]:
        """The names of the memories that the solver may choose among."""
        if placed.memory is not None:
            if placed.memory not in self.memories:
                raise unknown("memory", placed.memory, self.memories, (*key, "memory"))
            return (placed.memory,)
        if content not in self.holders:
            self.holders[content] = self.holding(content)
        homes = self.holders[content]
        if not homes:
            raise Mistake(key, f"no memory holds {content}")
        is_free = content != STACK or placed.address is not None
        # A core cannot reach every tile, so the choice among tiles is left to the plan.
        if len(homes) > 1 and (not is_free or any(self.memories[name].preset for name in homes)):
            raise Mistake(key, f"memory is missing: it could be {' or '.join(homes)}")
        return homes

    def banks(
        self, key: Key, placed: Constraints, homes: Sequence[str], section: str | None = None
    ) -> Sequence[int] | None:
        banks = placed.banks
        if match := section and BANK_SECTION.fullmatch(section):
            if banks is not None and int(match[1]) not in banks:
                raise Mistake((*key, "banks"), f"{section} must lie in bank {match[1]}")
            banks = (int(match[1]),)
        if banks is not None:
            count = max(self.regions[name].banks for name in homes)
            if not banks or max(banks) >= count:
                raise Mistake(
                    (*key, "banks"), f"expected banks from 0 to {count - 1}, found {list(banks)}"
                )
        return banks

    def buffer_item(self, name: str, buffer: Buffer) -> Item:
        key = ("buffer", name)
        if name == STACK and self.plan.stack:
            raise Mistake(key, "this name belongs to [stack]")
        if buffer.live and (buffer.stack or buffer.section):
            raise Mistake((*key, "live"), "a stack or a section is always live")
        if buffer.live and buffer.live[0] >= buffer.live[1]:
            raise Mistake((*key, "live"), "the end is excluded, so it must be after the start")
        homes = self.homes(key, buffer, "buffers")
        align = buffer.align or 1
        if buffer.align is None and (device := device_of(self.memories[homes[0]])):
            safe = device.buffer_alignment(buffer.size, pinned=buffer.address is not None)
            align = device.alignment if buffer.stack else safe
        banks = self.banks(key, buffer, homes, buffer.section)
        return item_of(name, buffer.size, align, buffer, homes, banks, buffer.live)

    def stack_item(self, stack: Stack, needed: int | None, default_align: int) -> Item:
        homes = self.homes((STACK,), stack, STACK)
        device = device_of(self.memories[homes[0]])
        align = stack.align or (device.alignment if device else default_align)
        if stack.fill and (stack.size is not None or self.regions[homes[0]].size is None):
            raise Mistake((STACK, "fill"), "this needs a memory with a size, and a stack with none")
        size = stack_size(stack, needed, align, self.plan.path)
        return item_of(STACK, size, align, stack, homes, self.banks((STACK,), stack, homes))


def item_of(
    name: str,
    size: int,
    align: int,
    placed: Constraints,
    homes: Sequence[str],
    banks: Sequence[int] | None,
    live: tuple[int, int] | None = None,
) -> Item:
    return Item(name, size, align, homes, placed.address, placed.min_address or 0, banks, live)


def pairs(rules: list[tuple[Key, Constraints, Item]]) -> Iterator[tuple[str, str]]:
    names = dict.fromkeys(item.name for _, _, item in rules)
    for key, placed, item in rules:
        for other in placed.apart_from:
            if other == item.name:
                raise Mistake((*key, "apart_from"), "nothing can be apart from itself")
            if other not in names:
                raise unknown("buffer", other, names, (*key, "apart_from"))
            yield item.name, other


def stack_size(stack: Stack, needed: int | None, align: int, path: str) -> int:
    """The bytes to reserve. A stack pointer can use only whole multiples of the alignment."""
    if stack.size is not None and stack.max is not None and stack.size > stack.max:
        raise Mistake((STACK, "size"), f"{stack.size} is above max, {stack.max}")
    wanted = (needed or 0) + stack.margin
    wanted += -wanted % align
    for key, limit in ("size", stack.size), ("max", stack.max):
        if limit is not None and wanted > limit:
            message = (
                f"the stack needs {wanted} bytes, with margin and alignment, and stack.{key} is "
                f"{limit}: {wanted - limit} bytes are missing"
            )
            raise error(
                "stack-too-large",
                message,
                place=path,
                needed=wanted,
                limit=limit,
                missing=wanted - limit,
            )
    if stack.size is not None:
        return stack.size
    if stack.fill:
        return max(wanted, align)
    if needed is not None:
        return wanted
    if stack.max is not None:
        return stack.max
    notes = ["give size, max or fill = true, or the measured need with --stack-needed"]
    raise Mistake((STACK,), "size is missing, and only a link can measure it", notes)
