"""Seeded problems, and an exact model of them for CP-SAT. The benchmark uses these too."""

import csv
import itertools
import json
import random

from fitlink.placement import BankedRegion, Item, PlacementProblem

HEIGHT = 1024


def from_rows(rows, capacity=None):
    items = [Item(str(n), size, live=(start, end)) for n, (start, end, size) in enumerate(rows)]
    return PlacementProblem([BankedRegion("memory", size=capacity)], items)


def read_rows(path):
    with open(path) as file:
        return [
            tuple(int(row[k]) for k in ("lower", "upper", "size")) for row in csv.DictReader(file)
        ]


def read_tile(path):
    """A tile case as a plan, and what is expected of it."""
    case = json.loads(path.read_text())
    buffers = {buffer.pop("name"): buffer for buffer in case["buffers"]}
    plan = {
        "memory": {"tile": {"size": case["memory_bytes"], "banks": case["bank_count"]}},
        "buffer": buffers,
    }
    if stack := case["stack"]:
        plan["stack"] = {"size": stack.pop("bytes"), **stack}
    for one, other in case["conflicts"]:
        (stack if one == "stack" else buffers[one]).setdefault("apart_from", []).append(other)
    return plan, case["expect"]


def cut_tiling(seed, count, pinwheels=0.0):
    """Rectangles that fill HEIGHT exactly, from straight cuts and five-piece pinwheels."""
    rng = random.Random(seed)
    tiles = [(0, 1024, HEIGHT)]
    while len(tiles) < count:
        (at,) = rng.choices(range(len(tiles)), [((b - a) * s) ** 0.5 for a, b, s in tiles])
        start, end, size = tiles[at]
        if end - start < 3 or size < 3:
            continue
        x, y = sorted(rng.sample(range(start + 1, end), 2))
        p, q = sorted(rng.sample(range(1, size), 2))
        if rng.random() < pinwheels:
            blades = [(start, y, p), (y, end, q), (x, end, size - q), (start, x, size - p)]
            tiles[at : at + 1] = [*blades, (x, y, q - p)]
        elif rng.random() < 0.5:
            cut = rng.choice((p, q))
            tiles[at : at + 1] = [(start, end, cut), (start, end, size - cut)]
        else:
            cut = rng.choice((x, y))
            tiles[at : at + 1] = [(start, cut, size), (cut, end, size)]
    rng.shuffle(tiles)
    return tiles


def stream_tiling(seed, count):
    """At each step a few neighbours die, and their bytes are divided among new buffers."""
    rng = random.Random(seed)
    live, done, time = [(0, HEIGHT)], [], 0
    while len(done) + len(live) < count:
        time += 1
        dying = min(len(live), rng.randint(1, 3))
        at = rng.randrange(len(live) - dying + 1)
        freed = sum(size for _, size in live[at : at + dying])
        born = min(freed, rng.randint(1, 3) + (len(live) < 16))
        cuts = [0, *sorted(rng.sample(range(1, freed), born - 1)), freed]
        done += [(start, time, size) for start, size in live[at : at + dying]]
        live[at : at + dying] = [(time, b - a) for a, b in itertools.pairwise(cuts)]
    done += [(start, time + 1, size) for start, size in live]
    rng.shuffle(done)
    return done


def shrunk(rows, seed):
    """Take 6% off the sizes on average, which leaves slack and no exact fits to find."""
    rng = random.Random(seed)
    return [(a, b, max(1, round(size * rng.uniform(0.88, 1)))) for a, b, size in rows]


def scattered(seed, count, longest):
    rng = random.Random(seed)
    starts = [rng.randrange(count) for _ in range(count)]
    return [(at, at + rng.randint(1, longest), rng.randint(1, 1 << 16)) for at in starts]


def first_fit_by_size(rows):
    """The peak of the plain quadratic method."""
    placed = []
    for start, end, size in sorted(rows, key=lambda row: -row[2]):
        offset = 0
        for low, high in sorted((low, high) for a, b, low, high in placed if a < end and start < b):
            if low < offset + size:
                offset = max(offset, high)
        placed.append((start, end, offset, offset + size))
    return max(high for *_, high in placed)


def random_tile(seed):
    """Up to 14 buffers in 64 KiB, from half full to overfull, with every kind of rule."""
    rng = random.Random(seed)
    region = BankedRegion("tile", rng.choice((0, 0x70000)), 65536, rng.choice((2, 4, 4, 4, 8)))
    weights = [rng.choice((1, 1, 4, rng.uniform(0.05, 6))) for _ in range(rng.randint(3, 14))]
    timed = rng.random() < 0.25
    scale = region.size * rng.uniform(0.5, 1.01) * (1.3 if timed else 1) / sum(weights)
    items = []
    for number, weight in enumerate(weights):
        grain = rng.choice((1, 32, 256))
        size = max(grain, int(weight * scale) // grain * grain)
        item = Item(f"b{number}", size, rng.choice((4, 32, 32, 64)))
        somewhere = region.origin + rng.randrange(max(64, region.size - size)) // 64 * 64
        rule = rng.random()
        if rule < 0.07:
            item = item._replace(address=somewhere)
        elif rule < 0.12:
            item = item._replace(min_address=somewhere)
        elif rule < 0.27:
            item = item._replace(banks=rng.sample(range(region.banks), region.banks // 2))
        if timed:
            item = item._replace(live=tuple(sorted(rng.sample(range(6), 2))))
        items.append(item)
    density = rng.uniform(0.05, 0.6)
    pairs = itertools.combinations([item.name for item in items], 2)
    return PlacementProblem([region], items, [pair for pair in pairs if rng.random() < density])


def fewest_conflicts_by_cp_sat(problem, seconds=60):
    """The optimum for one region: a number, None if nothing fits, or "unknown" out of time."""
    from ortools.sat.python import cp_model

    (region,) = problem.regions
    width = region.size // region.banks
    model = cp_model.CpModel()
    spans, touches = {}, {}
    for item in problem.items:
        start = model.new_int_var(0, region.size, "")
        model.add(start + item.size <= region.size)
        model.add(start + region.origin == item.align * model.new_int_var(0, 1 << 20, ""))
        model.add(start + region.origin >= item.min_address)
        if item.address is not None:
            model.add(start + region.origin == item.address)
        spans[item.name] = model.new_fixed_size_interval_var(start, item.size, "")
        touches[item.name] = [model.new_bool_var("") for _ in range(region.banks)]
        for bank, touched in enumerate(touches[item.name]):
            inside = cp_model.Domain(bank * width - item.size + 1, (bank + 1) * width - 1)
            model.add_linear_expression_in_domain(start, inside).only_enforce_if(touched)
            model.add_linear_expression_in_domain(start, inside.complement()).only_enforce_if(
                ~touched
            )
            if item.banks is not None and bank not in item.banks:
                model.add(touched == 0)
        model.add(sum(touches[item.name]) >= -(-item.size // width))
    for time in {item.live[0] if item.live else 0 for item in problem.items}:
        live = [item for item in problem.items if not item.live or time in range(*item.live)]
        model.add_no_overlap([spans[item.name] for item in live])
    costs = [model.new_bool_var("") for _ in problem.apart]
    for cost, (one, other) in zip(costs, problem.apart, strict=True):
        for a, b in zip(touches[one], touches[other], strict=True):
            model.add_bool_or([~a, ~b, cost])
    model.minimize(sum(costs))
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.linearization_level = 0
    solver.parameters.max_time_in_seconds = seconds
    status = solver.solve(model)
    if status == cp_model.OPTIMAL:
        return round(solver.objective_value)
    return None if status == cp_model.INFEASIBLE else "unknown"
