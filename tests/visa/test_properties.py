"""Random programs of several files, judged by following their references before and after."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from visa.objects import (
    EXTERN,
    GLOBAL,
    STATIC,
    VERSIONS,
    WIDTHS,
    File,
    Unit,
    Variable,
    calling,
    decode,
    encode,
    extern,
    names,
)

from fitlink import visa

randomness = st.randoms(use_true_random=True)


def some(random, items, most=3):
    return random.sample(items, random.randint(0, min(most, len(items))))


def index_program(random, version):
    """Every definition is unique (a unit by its code, a variable by its size), unlike its name."""
    files = [File(version=version) for _ in range(random.randint(1, 4))]
    serial = iter(range(1, 10_000))
    shared_names = [f"g{number}" for number in range(random.randint(0, 8))]
    for name in shared_names:
        variable = Variable(name, GLOBAL, elements=next(serial))
        random.choice(files).functions.append(Unit(name, GLOBAL))
        random.choice(files).variables.append(variable)
        for file in some(random, files):
            file.functions.append(extern(name))
            file.variables.append(Variable(name, EXTERN, elements=variable.elements))
    for number, file in enumerate(files):
        file.kernels = [Unit(f"k{number}_{k}") for k in range(random.randint(number == 0, 2))]
        for name in ["s0", *some(random, ["s1", "s2", "g0"])]:
            file.functions.append(Unit(name, STATIC))
            file.variables.append(Variable(name, STATIC, elements=next(serial)))
        random.shuffle(file.functions)
        random.shuffle(file.variables)
        for unit in file.kernels + [function for function in file.functions if function.defined]:
            unit.code = b"unit %d" % next(serial)
            unit.functions = random_relocations(random, file.functions)
            unit.variables = random_relocations(random, file.variables)
            unit.aliases = [symbolic for symbolic, _ in unit.variables]
        for kernel in file.kernels:
            # A program with no relocations at all is kept whole, which has tests of its own.
            kernel.functions.append((100, random.randrange(len(file.functions))))
    return files


def random_relocations(random, table):
    return [(symbolic, random.randrange(len(table))) for symbolic in some(random, range(100))]


def name_program(random, version):
    files = [File(version=version) for _ in range(random.randint(1, 4))]
    functions = [f"f{number}" for number in range(random.randint(0, 12))]
    for name in functions:
        flags = [("Extern", b"")] if random.random() < 0.1 else []
        random.choice(files).functions.append(
            calling(name, *some(random, functions, 2), attributes=flags)
        )
    for number in range(random.randint(1, 3)):
        random.choice(files).kernels.append(calling(f"k{number}", *some(random, functions)))
    return files


def link(random, files):
    """Link some of the kernels, and check what holds in both styles."""
    kernels = [kernel.name for file in files for kernel in file.kernels]
    wanted = some(random, kernels)
    inputs = [(f"{n}.isa", encode(file, random.randint(0, 3))) for n, file in enumerate(files)]
    linked = visa.link(inputs, wanted)
    assert not linked.warnings
    assert visa.link([("again.isa", linked.image)]).image == linked.image
    before, after = [decode(data) for _, data in inputs], decode(linked.image)
    assert after.version == files[0].version
    assert names(after.kernels) == [name for name in kernels if not wanted or name in wanted]
    originals = {kernel.name: kernel for file in before for kernel in file.kernels}
    for kernel in after.kernels:
        original = originals[kernel.name]
        assert (kernel.body, kernel.inputs_at) == (original.body, original.inputs_at)
    return before, after


def identity(entry):
    return entry.body if isinstance(entry, Unit) else (entry.name, entry.properties, entry.elements)


def graph(files, kernels):
    """For each unit that these kernels reach, what each of its symbolic numbers stands for."""
    edges = {}
    pending = [(file, k) for file in files for k in file.kernels if k.name in kernels]
    while pending:
        file, unit = pending.pop()
        if unit.body in edges:
            continue
        edges[unit.body] = []
        for table in ("functions", "variables"):
            for symbolic, position in getattr(unit, table):
                home, target = file, getattr(file, table)[position]
                if target.linkage == EXTERN:
                    [(home, target)] = [
                        (other, entry)
                        for other in files
                        for entry in getattr(other, table)
                        if entry.linkage == GLOBAL and entry.name == target.name
                    ]
                edges[unit.body].append((table, symbolic, identity(target)))
                if table == "functions":
                    pending.append((home, target))
    return edges


@pytest.mark.parametrize("version", WIDTHS)
@settings(max_examples=150)
@given(random=randomness)
def test_index_style(version, random):
    before, after = link(random, index_program(random, version))
    expected = graph(before, names(after.kernels))
    assert graph([after], names(after.kernels)) == expected
    reached = {target for edges in expected.values() for _, _, target in edges}
    kept = [identity(entry) for entry in after.functions + after.variables]
    assert set(kept) == reached
    assert len(kept) == len(reached)
    assert {entry.linkage for entry in after.functions + after.variables} == {STATIC}


@pytest.mark.parametrize("version", WIDTHS)
@settings(max_examples=150)
@given(random=randomness)
def test_name_style(version, random):
    files = name_program(random, version)
    before, after = link(random, files)
    units = {unit.name: unit for file in files for unit in file.kernels + file.functions}
    reached = names(after.kernels) + [name for name, unit in units.items() if unit.attributes]
    for name in reached:
        reached += [callee for callee in units[name].strings if callee not in reached]
    expected = [f for file in before for f in file.functions if f.name in reached]
    assert sorted(after.functions, key=identity) == sorted(expected, key=identity)
    assert not after.variables
    assert not any(kernel.functions for kernel in after.kernels)


@pytest.mark.parametrize("version", VERSIONS)
@settings(max_examples=15)
@given(random=randomness)
def test_reading_and_writing_keeps_everything(version, random):
    for file in index_program(random, version) + name_program(random, version):
        for kernel in file.kernels:
            kernel.binaries = [(p, random.randbytes(16)) for p in some(random, range(256))]
            kernel.stripped = bool(kernel.binaries) and random.random() < 0.5
        data = encode(file, random.randint(0, 3))
        assert decode(visa.write(visa.read("a.isa", data))) == decode(data)
