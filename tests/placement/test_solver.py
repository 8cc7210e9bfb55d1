"""The solver against trying every layout, against known optima, and on generated packings."""

import dataclasses
import itertools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from placement import instances
from support import shared

from fitlink import LinkError
from fitlink.placement import BankedRegion, Item, PlacementProblem, check_layout, solve
from fitlink.placement.budget import Budget
from fitlink.placement.greedy import FirstFit
from fitlink.placement.line import AddressLine
from fitlink.placement.packing import Packer
from fitlink.placement.table import PieceTable
from fitlink.plan import place


def refusal(problem, **options):
    with pytest.raises(LinkError) as failure:
        solve(problem, **options)
    return failure.value.diagnostics[0]


def every_layout(problem, limit=0):
    """Each legal layout, as judged by the checker alone."""

    def extend(count, addresses, homes):
        partial = dataclasses.replace(problem, items=problem.items[:count], apart=())
        try:
            check_layout(partial, addresses, homes)
        except LinkError:
            return
        if count == len(problem.items):
            yield check_layout(problem, addresses, homes)
            return
        item = problem.items[count]
        for region in problem.regions:
            for at in range(region.origin, region.origin + (region.size or limit) + 1):
                if at % item.align == 0:
                    name = item.name
                    yield from extend(
                        count + 1, {**addresses, name: at}, {**homes, name: region.name}
                    )

    return extend(0, {}, {})


def tiny_items(rng, count, regions):
    return [
        Item(
            f"b{number}",
            rng.choice((0, 1, 2, 2, 3, 3, 4, 5)),
            rng.choice((1, 1, 2, 4)),
            rng.choice((None, None, [rng.choice(regions).name])),
            address=regions[0].origin + rng.choice((0, 2, 4)) if rng.random() < 0.08 else None,
            min_address=rng.choice((0, 0, 0, regions[0].origin + 2)),
            banks=[0, rng.randrange(4)] if rng.random() < 0.15 else None,
            live=tuple(sorted(rng.sample(range(5), 2))) if rng.random() < 0.5 else None,
        )
        for number in range(count)
    ]


@pytest.mark.parametrize("seed", range(150))
def test_fewest_conflicts_of_all_layouts(seed):
    rng = random.Random(seed)
    regions = rng.choice(
        (
            [BankedRegion("a", 0, 9, 3)],
            [BankedRegion("a", 6, 8, 4)],
            [BankedRegion("a", 2, 6, 2), BankedRegion("b", 0, 4, 1)],
        )
    )
    items = tiny_items(rng, 4, regions)
    pairs = itertools.combinations([item.name for item in items], 2)
    problem = PlacementProblem(regions, items, [pair for pair in pairs if rng.random() < 0.6])
    fewest = min((layout.conflicts for layout in every_layout(problem)), default=None)
    if fewest is None:
        found = refusal(problem)
        assert found.code == "does-not-fit"
        named = [item for item in items if item.name in found.facts["items"]]
        assert next(every_layout(PlacementProblem(regions, named)), None) is None
    else:
        layout = solve(problem)
        assert (layout.conflicts, layout.optimal) == (fewest, True)


@pytest.mark.parametrize("seed", range(60))
def test_lowest_peak_of_all_layouts(seed):
    rng = random.Random(seed)
    regions = [BankedRegion("a", rng.choice((0, 4)))]
    items = [item._replace(address=None, banks=None) for item in tiny_items(rng, 5, regions)]
    items = [item for item in items if item.size]
    layout = solve(PlacementProblem(regions, items))
    assert layout.optimal
    lower = PlacementProblem([regions[0]._replace(size=layout.peak - 1)], items)
    assert next(every_layout(lower), None) is None


# `instances.fewest_conflicts_by_cp_sat` for the first random tiles. A dash has no layout.
CP_SAT_OPTIMA = """
1 0 0 0 - 0 0 0 0 0 0 0 2 2 0 0 1 0 3 - - 2 0 1 0 1 1 1 - 2 0 - 1 0 0 0 - 0 2 0 0 0 5 4 0 0 - 0 0
0 0 0 0 0 0 0 1 0 7 - 2 0 0 0 16 0 0 6 - - 0 0 0 - 0 - 0 0 1 1 0 0 0 0 1 0 - 1 2 0 2 0 0 0 0 - 2 0
0 - 0 0 0 1 3 1 7 0 1 0 0 1 0 0 0 - 2 0 0 1 0 0 0 1 - 0 0 0 0 10 0 0 - 0 0 0 - 0 0 0 0 0 0 0 9 - 0
0 15 1 0 0 0 0 0 - 2 0 0 1 - 0 1 - 0 1 0 3 0 0 0 2 0 0 0 0 1 0 0 0 15 - - 3 4 0 0 1 0 0 - 0 0 0 0
- 0 0 0 0 0 0 0 8 7 0 1 0 0 0 0 - 0 0 2 2 3 0 0 0 0 0 0 0 0 5 14 0 1 0 3 0 3 0 0 0 0 0 2 0 2 2 10
0 0 - 0 0 6 0
"""


def test_random_tiles_agree_with_cp_sat():
    for seed, expected in enumerate(CP_SAT_OPTIMA.split()):
        problem = instances.random_tile(seed)
        if expected == "-":
            assert refusal(problem).code == "does-not-fit", seed
        else:
            layout = solve(problem)
            assert (layout.conflicts, layout.optimal) == (int(expected), True), seed


def test_tile_cases():
    paths = sorted(shared("placement/cases").glob("tile_*.json"))
    assert paths
    for path in paths:
        plan, expected = instances.read_tile(path)
        if expected["feasible"]:
            layout = place(plan)
            assert (layout.conflicts, layout.optimal) == (expected["min_conflicts"], True), path
        else:
            with pytest.raises(LinkError, match="proved impossible"):
                place(plan)


@pytest.mark.parametrize("letter", "ACEGIK")
def test_lettered_cases(letter):
    path = shared(f"placement/cases/{letter}.1048576.csv")
    assert place(path, capacity=1 << 20, effort=0.05).peak <= 1 << 20


def test_models():
    resnet = place(shared("placement/cases/resnet50.csv"))
    assert (resnet.peak, resnet.optimal) == (1_515_472_556, True)
    assert place(shared("placement/cases/iopddl_S.csv"), effort=0.3).peak < 1_498_635_932 * 1.02


@pytest.mark.parametrize("seed", range(6))
def test_perfect_tilings_are_recovered(seed):
    for rows in instances.cut_tiling(seed, 150, 0.3), instances.stream_tiling(seed, 150):
        layout = solve(instances.from_rows(rows))
        assert (layout.peak, layout.optimal) == (instances.HEIGHT, True)
        solve(instances.from_rows(instances.shrunk(rows, seed), instances.HEIGHT))


@pytest.mark.parametrize(
    "rows", [instances.cut_tiling(7105, 450, 0.4), instances.stream_tiling(7103, 330)]
)
def test_a_fit_with_little_slack_is_found(rows):
    problem = instances.from_rows(instances.shrunk(rows, 7100), instances.HEIGHT)
    assert solve(problem, effort=0.1).peak <= instances.HEIGHT


@pytest.mark.parametrize("seed", range(10))
def test_a_layout_of_blocks_keeps_the_rules_of_their_pieces(seed):
    rng, budget = random.Random(seed), Budget(1 << 40)
    rules = [{}] * 20 + [{"align": 8}, {"min_address": 300}, {"banks": [0, 1, 3]}]
    items = [
        Item(str(n), size, live=(start, end))._replace(**{"align": 2, **rng.choice(rules)})
        for n, (start, end, size) in enumerate(
            instances.shrunk(instances.cut_tiling(seed, 60, 0.3), 0)
        )
    ]
    problem = PlacementProblem([BankedRegion("m", 64, 4096, 4)], items)
    packer = Packer(AddressLine(problem.regions).shapes(items))
    packer.aim_at_blocks(4096, 1 << 20, budget)
    assert len(packer.blocks) < len(items)
    addresses = {item.name: 64 + start for item, start in zip(items, packer.starts, strict=True)}
    assert check_layout(problem, addresses, dict.fromkeys(addresses, "m")).peak == packer.peak


@settings(max_examples=60)
@given(st.integers(0, 1 << 30), st.integers(1, 200), st.integers(1, 200))
def test_first_fit_equals_the_plain_method(seed, count, longest):
    rows = instances.scattered(seed, count, longest)
    problem = instances.from_rows(rows)
    table = PieceTable(AddressLine(problem.regions).shapes(problem.items))
    FirstFit(table).pack(sorted(range(count), key=lambda piece: -rows[piece][2]))
    peak = max(start + row[2] for start, row in zip(table.starts(), rows, strict=True))
    assert solve(problem, effort=0.001).peak <= peak == instances.first_fit_by_size(rows)


def test_overload_names_the_largest_and_counts_them_all():
    items = [Item("a", 60), Item("b", 50, live=(2, 5)), Item("c", 7), Item("d", 30, live=(5, 6))]
    facts = refusal(PlacementProblem([BankedRegion("m", size=100)], items)).facts
    assert facts == {"items": ["a", "b"], "missing": 17, "proved": True}


def test_culprits_leave_out_the_innocent():
    items = [Item(f"small{n}", 16) for n in range(20)]
    items += [Item("pin", 100, address=500), Item("wide", 520)]
    facts = refusal(PlacementProblem([BankedRegion("m", size=1024)], items)).facts
    assert facts == {"items": ["wide", "pin"], "missing": 20, "proved": True}


def test_running_out_of_effort_proves_nothing():
    problem = instances.from_rows(instances.cut_tiling(1, 400, 0.4), instances.HEIGHT)
    found = refusal(problem, effort=1e-6)
    assert (found.code, found.facts["proved"]) == ("no-fit-found", False)
    assert not solve(instances.from_rows(instances.cut_tiling(1, 400, 0.4)), effort=1e-6).optimal


def test_progress_is_reported_and_changes_nothing():
    problem = instances.from_rows(instances.scattered(3, 300, 60))
    seen = []
    assert solve(problem, effort=0.02, progress=seen.append) == solve(problem, effort=0.02)
    assert 0 < seen[0] < seen[-1] <= 1


@pytest.mark.parametrize(
    ("rules", "address", "fault"),
    [
        ({}, 104, "overlap"),
        ({}, 97, "outside m"),
        ({}, 161, "outside m"),
        ({"align": 8}, 124, "not aligned"),
        ({"address": 128}, 120, "pinned"),
        ({"min_address": 128}, 127, "below"),
        ({"banks": [1]}, 129, "outside its banks"),
        ({"regions": ["n"]}, 120, "may not lie"),
    ],
)
def test_checker_finds_each_fault(rules, address, fault):
    problem = PlacementProblem(
        [BankedRegion("m", 100, 64, 4)], [Item("a", 5), Item("b", 4, **rules)]
    )
    with pytest.raises(LinkError, match=fault):
        check_layout(problem, {"a": 100, "b": address}, {"a": "m", "b": "m"})
