"""The planner's own part, on records with the fields of ExecuTorch's `TensorSpec`.

ExecuTorch needs PyTorch, so `benchmarks/memory_planners.py` is what runs models through it.
"""

import itertools
import random
from dataclasses import dataclass

import pytest

from fitlink.executorch import Arena, MemoryPlanner

ALIGNMENT, PADDING = 16, 64


@dataclass(eq=False)
class Spec:
    allocated_memory: int
    lifetime: list[int]
    mem_id: int = 1
    mem_offset: int = 0
    mem_obj_id: int = 0
    storage_base: "Spec | None" = None


def one_after_another(specs, taken):
    sizes = list(taken)
    for number, spec in enumerate(specs):
        spec.mem_offset, spec.mem_obj_id = sizes[spec.mem_id], number
        sizes[spec.mem_id] += spec.allocated_memory
    return [0, *(size + PADDING for size in sizes[1:])]


@pytest.mark.parametrize("seed", range(20))
def test_tensors_that_are_live_together_stay_apart(seed):
    chance, taken = random.Random(seed), [0, 96, 0]
    specs = [
        Spec(ALIGNMENT * chance.randrange(40), sorted(chance.choices(range(20), k=2)), 1 + n % 2)
        for n in range(30)
    ]
    before, planner = one_after_another(specs, taken), MemoryPlanner(effort=0.01)
    sizes = planner.replan(set(specs), before, taken, ALIGNMENT, PADDING)
    assert [(each.size, each.greedy) for each in planner.arenas] == [
        *zip(sizes, before, strict=True)
    ][1:]
    assert all(each.bound <= each.size < each.greedy for each in planner.arenas)
    for spec in specs:
        assert spec.mem_offset % ALIGNMENT == spec.mem_obj_id == 0
        end = spec.mem_offset + spec.allocated_memory
        assert taken[spec.mem_id] <= spec.mem_offset <= end <= sizes[spec.mem_id] - PADDING
    for a, b in itertools.combinations(specs, 2):
        meet = max(a.lifetime[0], b.lifetime[0]) <= min(a.lifetime[1], b.lifetime[1])
        end = min(each.mem_offset + each.allocated_memory for each in (a, b))
        assert not (meet and a.mem_id == b.mem_id and max(a.mem_offset, b.mem_offset) < end)


def test_a_result_in_place_moves_with_its_base_and_keeps_it_live():
    early, base, late = Spec(160, [0, 0]), Spec(64, [1, 2]), Spec(32, [4, 5])
    before = one_after_another([early, base, late], [0, 0])
    inner = Spec(32, [2, 4], mem_offset=base.mem_offset + 16, storage_base=base)
    sizes = MemoryPlanner().replan([inner, early, base, late], before, [], ALIGNMENT, PADDING)
    assert sizes == [0, 160 + PADDING]
    assert inner.mem_offset == base.mem_offset + 16
    assert late.mem_offset >= base.mem_offset + 64 or late.mem_offset + 32 <= base.mem_offset


def test_a_layout_that_cannot_be_bettered_is_kept():
    specs, planner = [Spec(16, [0, 1]), Spec(48, [1, 2])], MemoryPlanner()
    before = one_after_another(specs, [0, 0])
    assert planner.replan(specs, before, [], ALIGNMENT, PADDING) == before
    assert [(spec.mem_offset, spec.mem_obj_id) for spec in specs] == [(0, 0), (16, 1)]
    assert planner.arenas == [Arena(128, 128, 128)]
