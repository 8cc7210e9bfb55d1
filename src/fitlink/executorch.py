"""A memory-planning algorithm for ExecuTorch's export.

ExecuTorch is imported only when a graph is planned. Its objects are typed as `Any`.
"""

import importlib
from collections.abc import Collection, Sequence
from typing import Any

from fitlink.parameters import checked
from fitlink.placement.arenas import Arena, Tensor, improve

__all__ = ["Arena", "MemoryPlanner"]


class MemoryPlanner:
    """The `memory_planning_algo` of a `MemoryPlanningPass`. `effort` scales the search.

        planning = MemoryPlanningPass(fitlink.executorch.MemoryPlanner())
        program = edge.to_executorch(ExecutorchBackendConfig(memory_planning_pass=planning))

    ExecuTorch's own algorithm runs first, and its layout stays wherever none is smaller. `arenas`
    gains an entry for each memory of each graph that is planned.
    """

    @checked
    def __init__(self, effort: float = 1) -> None:
        self.effort = effort
        self.arenas: list[Arena] = []

    def __repr__(self) -> str:
        return f"<MemoryPlanner: {', '.join(map(str, self.arenas)) or 'nothing planned'}>"

    def __call__(
        self,
        alignment: int,
        specs: Collection[Any],
        graph_module: Any,
        graph_signature: Any,
        extra_padding: int = 0,
    ) -> list[int]:
        """Set the place of each `TensorSpec`, and return the size of each memory."""
        planning = importlib.import_module("executorch.exir.memory_planning")
        own = planning.MemoryPlanningAlgorithmSuite()
        sizes = own(alignment, specs, graph_module, graph_signature, extra_padding)
        # The start of a memory belongs to the branches and loop bodies of the graph.
        taken = getattr(graph_module, "input_mem_buffer_sizes", None) or []
        return self.replan(specs, sizes, taken, alignment, extra_padding)

    def replan(
        self,
        specs: Collection[Any],
        sizes: Sequence[int],
        taken: Sequence[int],
        alignment: int,
        padding: int,
    ) -> list[int]:
        """Improve on a finished plan. Each memory has `taken` bytes first, and `padding` last."""
        new_sizes = list(sizes)
        for memory in sorted({spec.mem_id for spec in specs}):
            members = [spec for spec in specs if spec.mem_id == memory]
            start = taken[memory] if memory < len(taken) else 0
            start += -start % alignment
            owners = _owners(members)
            greedy = sizes[memory] - start - padding
            arena, offsets = improve(list(owners.values()), alignment, greedy, self.effort)
            self.arenas.append(Arena(*(start + size + padding for size in arena)))
            if offsets is None:
                continue
            new_sizes[memory] = self.arenas[-1].size
            moves = {
                owner: start + offset - owner.mem_offset
                for owner, offset in zip(owners, offsets, strict=True)
            }
            for spec in members:
                spec.mem_offset += moves[_owner(spec)]
                spec.mem_obj_id = 0  # Tensors may share bytes only within one object.
        return new_sizes


def _owner(spec: Any) -> Any:
    """The result of an operator that works in place lies inside another tensor."""
    while (base := getattr(spec, "storage_base", None)) is not None:
        spec = base
    return spec


def _owners(specs: Sequence[Any]) -> dict[Any, Tensor]:
    """The tensors that have bytes of their own, each live for as long as anything inside it."""
    tensors: dict[Any, Tensor] = {}
    for spec in specs:
        owner = _owner(spec)
        size, first, last = tensors.get(owner) or (owner.allocated_memory, *owner.lifetime)
        tensors[owner] = Tensor(size, min(first, spec.lifetime[0]), max(last, spec.lifetime[1]))
    return dict(sorted(tensors.items(), key=lambda pair: pair[1]))  # `specs` may be a set.
