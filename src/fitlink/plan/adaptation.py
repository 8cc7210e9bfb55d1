"""A plan as one link must read it, now that the processor and the core are known."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from fitlink.diagnostics import show
from fitlink.placement.aie import DEVICES
from fitlink.plan.model import Buffer, Constraints, Memory, Plan, Stack
from fitlink.plan.placing import place
from fitlink.plan.translation import STACK, Translation, has_core, with_program_memory
from fitlink.plan.values import Mistake
from fitlink.plan.views import choose_core

if TYPE_CHECKING:
    from fitlink.targets.base import Target

P = TypeVar("P", bound=Constraints)


class Adaptation:
    """`plan` is for the solver, and `limits` is for the stack analysis. May raise `Mistake`.

    `needs_stack` is True if the program refers to the plan's stack, False if a script reserves
    another, and None if it is up to the plan.
    """

    def __init__(
        self,
        plan: Plan,
        target: Target,
        progress: Callable[[float], None] | None,
        *,
        needs_stack: bool | None,
    ) -> None:
        self.progress = progress
        self.target, options = target, target.options
        plan = with_tile_memories(plan, target.preset) if target.preset else plan
        self.core = choose_core(plan, None if options.core is None else show(options.core))
        self.translation = Translation(plan)
        self.own = {
            name: buffer
            for name, buffer in plan.buffer.items()
            if self.core in (None, self.homes_of(name, buffer)[0])
        }
        self.memories = {
            name: region
            for name, region in self.translation.regions.items()
            if self.core in (None, name) or "code" in (self.translation.memories[name].holds or ())
        }

        stack = plan.stack or (Stack() if needs_stack else None)
        reserved = next((each for each in self.own.values() if each.stack and self.core), None)
        self.limits = replace(plan, stack=stack)
        if reserved and not (stack and stack.size):
            self.limits = replace(plan, stack=replace(stack or Stack(), size=reserved.size))
            stack = None
        elif needs_stack is False:
            stack = None
        self.has_stack = bool(stack or reserved)
        buffers = {name: self.aligned(name, buffer) for name, buffer in plan.buffer.items()}
        self.plan = replace(plan, buffer=buffers, stack=stack)
        if self.core:
            self.plan = self.for_core(self.plan, self.core)
        placed = [*buffers.values(), *filter(None, [stack])]
        self.partners = {name for each in placed for name in each.apart_from}

    def homes_of(self, name: str, buffer: Buffer) -> tuple[str, ...]:
        return self.translation.homes(("buffer", name), buffer, "buffers")

    def homes(self, content: str) -> tuple[str, ...]:
        """The memories that the program's code, rodata, data or bss may lie in."""
        memories = self.translation.memories.values()
        if self.core and content != "code":
            return (self.core,)
        if content == "rodata" and not any(content in (each.holds or ()) for each in memories):
            return self.homes("data" if self.target.preset else "code")
        homes = self.translation.holding(content)
        if not homes or (content == "code" and len(homes) > 1):
            message = f"{' and '.join(homes)} could each hold" if homes else "no memory holds"
            raise Mistake((), f"{message} {content}", [f'give one memory holds = ["{content}"]'])
        return homes

    def rooms(self) -> dict[str, str]:
        """The buffers that are room for this program's sections, by the section's name."""
        rooms: dict[str, str] = {}
        for name, buffer in self.own.items():
            if buffer.section and rooms.setdefault(buffer.section, name) != name:
                raise Mistake(("buffer", name), f"another buffer is also {buffer.section}")
        return rooms

    def as_room(self, name: str, size: int, align: int) -> Buffer:
        """A buffer, as it must be to hold sections of this size and alignment."""
        buffer = self.plan.buffer[name]
        if size > buffer.size:
            message = f"{buffer.section} takes {size} bytes: {size - buffer.size} bytes are missing"
            raise Mistake(("buffer", name, "size"), message)
        return replace(buffer, align=max(align, self.translation.buffer_item(name, buffer).align))

    def aligned(self, name: str, buffer: Buffer) -> Buffer:
        """An undefined symbol has no type to go by, so allow for any that its size admits."""
        has_preset = self.translation.memories[self.homes_of(name, buffer)[0]].preset
        if buffer.align or buffer.address is not None or has_preset:
            return buffer
        if preset := self.target.preset:
            align = DEVICES[preset].buffer_alignment(buffer.size, pinned=False)
        else:
            align = min(buffer.size & -buffer.size or 1, self.target.stack_alignment)
        return replace(buffer, align=align)

    def for_core(self, plan: Plan, core: str) -> Plan:
        """Each core is linked apart, and all must agree on the address of a buffer.

        So among several, nothing that one link measures may move a buffer: they are first pinned
        where `fitlink place` puts them.
        """
        stack = plan.stack
        if stack and stack.memory not in (None, core):
            notes = ["leave memory out, or give each core a buffer with stack = true"]
            raise Mistake((STACK, "memory"), f"this link is for {core}, not {stack.memory}", notes)
        if sum(map(has_core, plan.memory.values())) < 2:
            return replace(plan, stack=stack and replace(stack, memory=core))
        stated = stack if stack and stack.memory and stack.size is not None else None

        def unmeasured(placed: P) -> P:
            others = (name for name in placed.apart_from if name in plan.buffer)
            apart_from_stack = [STACK] if stated and STACK in placed.apart_from else []
            return replace(placed, apart_from=[*others, *apart_from_stack])

        buffers = {name: unmeasured(buffer) for name, buffer in plan.buffer.items()}
        common = replace(plan, buffer=buffers, stack=stated and unmeasured(stated))
        pins = place(common, progress=self.progress).addresses
        return replace(
            plan,
            buffer={name: replace(each, address=pins[name]) for name, each in plan.buffer.items()},
            stack=stack and replace(stack, memory=core, address=pins.get(STACK, stack.address)),
        )


def with_tile_memories(plan: Plan, preset: str) -> Plan:
    """Objects for an AI Engine imply its program memory, and failing any other, its tile."""
    memories = dict(plan.memory) or {"data": Memory(preset=preset)}
    for name, memory in memories.items():
        if has_core(memory) and memory.preset != preset:
            raise Mistake(("memory", name, "preset"), f"the objects are built for {preset}")
    return replace(plan, memory=with_program_memory(memories))
