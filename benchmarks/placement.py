"""Measure the placer against SuperMalloc and CP-SAT. Needs `pip install omnimalloc ortools`.

    python benchmarks/placement.py cases FILE.csv...   # NAME.CAPACITY.csv, or the lowest peak
    python benchmarks/placement.py generated | large | tiles

Times are CPU seconds in one process, from buffers in memory to a layout. Ours include the check.
"""

import argparse
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "src"), str(ROOT / "tests/placement")]

import instances  # noqa: E402

from fitlink import LinkError  # noqa: E402
from fitlink.placement import solve  # noqa: E402
from fitlink.placement.line import AddressLine, peak_bound  # noqa: E402

FAMILIES = {
    "cuts": instances.cut_tiling,
    "pinwheels": lambda seed, count: instances.cut_tiling(seed, count, 0.4),
    "streams": instances.stream_tiling,
}


def timed(function, *arguments):
    started = time.process_time()
    result = function(*arguments)
    return result, time.process_time() - started


def ours(rows, capacity):
    try:
        return solve(instances.from_rows(rows, capacity)) is not None
    except LinkError as failure:
        if failure.diagnostics[0].code != "no-fit-found":
            raise
        return False


def supermalloc(rows, capacity, seconds):
    """Its search alone, given the capacity, with its three orders racing as they do by default."""
    from omnimalloc import Allocation
    from omnimalloc._cpp import Partition, try_solve_many

    buffers = [Allocation(id=n, start=a, end=b, size=size) for n, (a, b, size) in enumerate(rows)]
    base = Partition.from_allocations(buffers)
    racers = [base.reorder(order).with_bound(capacity + 1) for order in ("WAT", "TAW", "TWA")]
    return try_solve_many(racers, capacity + 1, None, *[True] * 5, seconds, 3) is not None


def race(name, problems, seconds):
    supermalloc([(0, 1, 1)], 1, seconds)  # Its import is not timed.
    mine = [timed(ours, rows, capacity) for rows, capacity in problems]
    peer = [timed(supermalloc, rows, capacity, seconds) for rows, capacity in problems]
    (fits, spent), (peer_fits, peer_spent) = (
        map(sum, zip(*runs, strict=True)) for runs in (mine, peer)
    )
    print(
        f"{name:22} fitlink {fits}/{len(problems)} in {spent:6.2f} s   "
        f"SuperMalloc {peer_fits}/{len(problems)} in {peer_spent:6.2f} s   "
        f"ratio {spent / peer_spent:.2f}",
        flush=True,
    )


def lowest_peak(name, rows):
    problem = instances.from_rows(rows)
    layout, spent = timed(solve, problem)
    excess = layout.peak / peak_bound(AddressLine(problem.regions).shapes(problem.items)) - 1
    print(f"{name:22} {len(rows)} buffers, {excess:.2%} over the bound, {spent:.2f} s", flush=True)


def cases(options):
    bounded = []
    for path in options.files:
        capacity = path.stem.rpartition(".")[2]
        if capacity.isdigit():
            bounded.append((instances.read_rows(path), int(capacity)))
        else:
            lowest_peak(path.name, instances.read_rows(path))
    if bounded:
        race("with a capacity", bounded, options.seconds)


def generated(options):
    height = instances.HEIGHT
    for name, family in FAMILIES.items():
        tilings = [family(options.seed + n, count) for n, count in enumerate(range(150, 451, 60))]
        race(f"{name}, tight", [(rows, height) for rows in tilings], options.seconds)
        race(f"{name}, 6% more", [(rows, height * 106 // 100) for rows in tilings], options.seconds)
        smaller = [(instances.shrunk(rows, options.seed), height) for rows in tilings]
        race(f"{name}, shrunk 6%", smaller, options.seconds)


def large(options):
    for longest in 50, 3000, 60_000:
        lowest_peak(f"lives up to {longest}", instances.scattered(options.seed, 60_000, longest))


def tiles(options):
    agreed = refused = slowest = 0
    for seed in range(options.seed, options.seed + 1000):
        problem = instances.random_tile(seed)
        try:
            layout, spent = timed(solve, problem)
            answer, slowest = (
                layout.conflicts if layout.optimal else "unproved",
                max(slowest, spent),
            )
        except LinkError as failure:
            answer = None if failure.diagnostics[0].code == "does-not-fit" else "unproved"
        expected = instances.fewest_conflicts_by_cp_sat(problem)
        agreed += answer == expected
        refused += answer is None
        if answer != expected:
            print(f"seed {seed}: fitlink {answer}, CP-SAT {expected}")
    print(f"{agreed} of 1000 agree with CP-SAT ({refused} have no layout); slowest {slowest:.2f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cases, generated, large, tiles)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--seed", type=int, default=5000)
    parser.add_argument("--seconds", type=float, default=5, help="SuperMalloc's time for each case")
    options = parser.parse_args()
    parts[options.part](options)
