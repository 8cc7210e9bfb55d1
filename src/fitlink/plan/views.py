"""A layout as one processor sees it. Among AI Engine tiles, each core has a view of its own."""

from collections.abc import Iterator

from fitlink.diagnostics import LinkError, error, suggest
from fitlink.placement import Item, Solution
from fitlink.plan.model import Plan
from fitlink.plan.translation import STACK, device_of, has_core


def refusal(plan: Plan, message: str, *notes: str) -> LinkError:
    return error("bad-plan", message, place=plan.path, notes=notes)


def choose_core(plan: Plan, core: str | None) -> str | None:
    """Among several, the core that is named, or else the one whose tile `[stack]` names."""
    cores = [name for name, memory in plan.memory.items() if has_core(memory)]
    if core is not None and core not in cores:
        raise refusal(plan, f"{core} is not a tile with a core", *suggest(core, cores))
    if len(cores) > 1:
        for name in cores:
            if not plan.memory[name].tile:
                raise refusal(plan, f"memory.{name}: tile = [column, row] is missing")
        core = core or (plan.stack.memory if plan.stack else None)
        if core not in cores:
            raise refusal(plan, f"--core must name one of the cores: {', '.join(cores)}")
    return core or next(iter(cores), None)


class CoreView:
    """`core` is the name of the memory of the core that looks, or None if there are no tiles."""

    def __init__(self, plan: Plan, layout: Solution, core: str | None) -> None:
        self.plan = plan
        self.layout = layout
        self.items = {item.name: item for item in layout.problem.items}
        self.regions = {region.name: region for region in layout.problem.regions}
        self.core = choose_core(plan, core)
        self.origins = {name: self.origin(name) for name in self.regions}

    def refusal(self, message: str, *notes: str) -> LinkError:
        return refusal(self.plan, message, *notes)

    def origin(self, name: str) -> int | None:
        """Where a memory appears, if it does."""
        if self.core in (None, name):
            return self.regions[name].origin
        own, memory = self.plan.memory[self.core or ""], self.plan.memory.get(name)
        device = device_of(own)
        if device and memory and memory.preset == own.preset and own.tile and memory.tile:
            return device.window(own.tile, memory.tile)
        return None

    def buffers(self) -> Iterator[tuple[Item, int]]:
        """The buffers that are symbols here, with their values."""
        for name, buffer in self.plan.buffer.items():
            home = self.layout.regions[name]
            origin = self.origins[home]
            if origin is not None and not buffer.stack and not buffer.section:
                yield (
                    self.items[name],
                    self.layout.addresses[name] - self.regions[home].origin + origin,
                )

    def is_own(self, name: str) -> bool:
        return self.core in (None, self.layout.regions[name])

    def extent(self, name: str) -> tuple[int, int]:
        return self.layout.addresses[name], self.layout.addresses[name] + self.items[name].size

    def stack(self) -> tuple[int, int] | None:
        """Its two ends, both aligned."""
        names = [name for name, buffer in self.plan.buffer.items() if buffer.stack and self.core]
        names = [name for name in [STACK] * bool(self.plan.stack) + names if self.is_own(name)]
        if len(names) > 1:
            raise self.refusal(f"{self.core} has two stacks, {names[0]} and {names[1]}")
        if not names:
            return None
        low, high = self.extent(names[0])
        return low, high - high % self.items[names[0]].align

    def sections(self) -> dict[str, tuple[int, int]]:
        """The room that the plan sets aside for input sections."""
        rooms = {}
        for name, buffer in self.plan.buffer.items():
            if buffer.section and self.is_own(name):
                if buffer.section in rooms:
                    raise self.refusal(f"buffer.{name}: another buffer is also {buffer.section}")
                rooms[buffer.section] = self.extent(name)
        return rooms

    def symbols(self) -> dict[str, int]:
        symbols = {item.name: value for item, value in self.buffers()}
        if stack := self.stack():
            ends = {"__stack_low": stack[0], "__stack_high": stack[1]}
            if self.core:
                ends["_sp_start_value_DM_stack"] = stack[0]  # An AI Engine's stack grows upward.
            for name, value in ends.items():
                if name in symbols:
                    raise self.refusal(f"buffer.{name}: this name belongs to the stack")
                symbols[name] = value
        return symbols
