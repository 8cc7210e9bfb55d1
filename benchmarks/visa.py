"""Time vISA links in process: the samples, then programs of 1,000 to 60,000 functions.

    PYTHONPATH=src python benchmarks/visa.py

Each figure is the least CPU time of several runs. "ratio" is the time per function over that of the
smallest program. "calls" counts the linker's own function calls per function linked: it measures
the work alone, where time also grows as the program outgrows the processor's caches.
"""

import cProfile
import pstats
import random
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "visa"))

from objects import GLOBAL, STATIC, File, Unit, Variable, calling, encode, extern, samples

from fitlink import visa

SIZES = [1_000, 3_000, 10_000, 30_000, 60_000]
FUNCTIONS_PER_FILE = 100
CODE = bytes(range(1, 65)) * 4


def callees(number, count, chance):
    """Each function calls the next, so that all are kept, and two others anywhere."""
    return [f"f{n}" for n in ((number + 1) % count, *chance.sample(range(count), 2))]


def name_style(numbers, count, chance):
    functions = [calling(f"f{n}", *callees(n, count, chance)) for n in numbers]
    return File([] if numbers[0] else [calling("k", "f0")], functions)


def index_style(numbers, count, chance):
    functions = [Unit(f"f{n}", GLOBAL, variables=[(0, 0)], aliases=[0]) for n in numbers]
    positions = {function.name: position for position, function in enumerate(functions)}
    for number, function in zip(numbers, functions, strict=False):
        for symbolic, name in enumerate(callees(number, count, chance)):
            if name not in positions:
                positions[name] = len(functions)
                functions.append(extern(name))
            function.functions.append((symbolic, positions[name]))
    kernels = [] if numbers[0] else [Unit("k", functions=[(0, 0)])]
    return File(kernels, functions, [Variable("state", STATIC)])


def program(style, count):
    chance = random.Random(0)
    for first in range(0, count, FUNCTIONS_PER_FILE):
        file = style(range(first, first + FUNCTIONS_PER_FILE), count, chance)
        for function in file.functions:
            function.code += CODE
        yield f"{first}.isa", encode(file)


def seconds(inputs, runs):
    def once():
        start = time.process_time()
        visa.link(inputs)
        return time.process_time() - start

    return min(once() for _ in range(runs))


def count_calls(inputs, function_count):
    with cProfile.Profile() as profile:
        image = visa.link(inputs).image
    assert len(visa.read("output", image).functions) == function_count
    return pstats.Stats(profile).total_calls


def main():
    inputs = samples("kernel.isa", "mid.isa", "lib.isa")
    print(f"samples: {seconds(inputs, runs=200) * 1e3:.2f} ms\n")
    print(f"{'style':12} {'functions':>9} {'seconds':>8} {'µs each':>8} {'ratio':>6} {'calls':>6}")
    for style in (name_style, index_style):
        smallest = None
        for count in SIZES:
            inputs = list(program(style, count))
            calls = count_calls(inputs, count) / count
            total = seconds(inputs, runs=3)
            each = total / count * 1e6
            smallest = smallest or each
            figures = f"{total:8.3f} {each:8.1f} {each / smallest:6.2f} {calls:6.1f}"
            print(f"{style.__name__:12} {count:9} {figures}")


if __name__ == "__main__":
    main()
