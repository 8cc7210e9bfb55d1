"""Links large enough that threads open the inputs and read their names ahead of the loader.

With --no-threads the loader reads everything itself, so that is what each is compared with.
"""

import os
import random
from pathlib import Path

import pytest
from linking import Elf, ld, write
from support import run

FILLER = 400  # Names in each object, so that a few objects are worth the threads.


def assemble(name, defined, used=(), weak=(), extra=""):
    lines = [".data", extra]
    for each in [*defined, *(f"{name}_{n}" for n in range(FILLER))]:
        lines.append(f".{'weak' if each in weak else 'globl'} {each}; {each}: .byte 1")
    lines += [f".quad {each}" for each in used]
    run("as", write(f"{name}.s", "\n".join(lines) + "\n"), "-o", f"{name}.o")
    return f"{name}.o"


def chain(count=30):
    """An archive whose members each need the next, and an object that needs the first."""
    members = [assemble(f"m{n}", [f"f{n}"], [f"f{n + 1}"][: count - 1 - n]) for n in range(count)]
    run("ar", "rc", "chain.a", *members)
    return assemble("main", ["_start"], ["f0"]), "chain.a"


def same_on_any_threads(*words, status=0):
    results = []
    for threads in ("--no-threads", "--threads=2", "--threads=7"):
        said = ld(*words, threads, "-o", "out", "-Map=map", "--trace", status=status)
        files = [Path(name).read_bytes() for name in ("out", "map") if not status]
        results.append((said.stdout, said.stderr, files))
    assert results[0] == results[1] == results[2]
    return said


@pytest.mark.parametrize("seed", range(3))
def test_random_archives(seed):
    chance = random.Random(seed)
    shared = [f"s{n}" for n in range(60)]  # Several members offer each, so guesses go wrong.
    words = [assemble("main", ["_start"], chance.sample(shared, 4))]
    for number in range(6):
        members = []
        for n in range(7):
            defined = chance.sample(shared, 3)
            used = [each for each in chance.sample(shared, 2) if each not in defined]
            members.append(assemble(f"m{number}_{n}", defined, used, weak=defined))
        run("ar", chance.choice(["rc", "rc", "rcT"]), f"lib{number}.a", *members)
        given = [[f"-l{number}"], ["--whole-archive", f"lib{number}.a", "--no-whole-archive"]]
        words += chance.choices([*given, ["--start-lib", *members, "--end-lib"]], [4, 1, 1])[0]
    same_on_any_threads(*words, "-L.", "-u", shared[0], "--unresolved-symbols=ignore-all")


def test_versions_and_wrapped_names():
    versions = ".symver new, f30@@B; .symver old, f30@A"
    extra = assemble("extra", ["new", "old", "__wrap_f5"], ["__real_f5"], extra=versions)
    main, archive = chain()
    run("ar", "r", archive, extra)
    script = write("v.map", "A { }; B { } A;")
    same_on_any_threads(main, archive, "-shared", "--wrap=f5", f"--version-script={script}")
    assert {"f29", "f30", "__wrap_f5"} <= Elf().dynamic_symbols.keys()


def test_an_index_that_is_out_of_date_is_still_obeyed():
    main, archive = chain()
    data = Path(archive).read_bytes()
    index, rest = data.split(b"\x7fELF", 1)
    write(archive, index + b"\x7fELF" + rest.replace(b"\0m7_100\0", b"\0m7_new\0"))
    same_on_any_threads(main, archive)
    assert "m7_new" in Elf().symbols
    assert "m7_100" not in Elf().symbols


@pytest.mark.parametrize("is_needed", [True, False])
def test_a_damaged_member_matters_only_if_it_is_loaded(is_needed):
    main, archive = chain()
    member = Path("m20.o").read_bytes()
    write(archive, Path(archive).read_bytes().replace(member, member[:47] + b"\1" + member[48:]))
    words = [main, archive] if is_needed else [main, assemble("own", ["f20"]), archive]
    said = same_on_any_threads(*words, status=int(is_needed))
    assert ("chain.a(m20.o)" in said.stderr) == is_needed


def test_far_more_names_than_the_indexes_list():
    main, archive = chain()
    absent = [f"absent{n}" for n in range(40_000)]
    run("ar", "r", archive, assemble("m3", ["f3"], ["f4", *absent]))
    same_on_any_threads(main, archive, "-shared")
    assert b"absent39999\0" in Path("out").read_bytes()


def test_many_files_of_every_kind():
    model = Path(assemble("model", [])).read_bytes()
    objects = [write(f"{n}.o", model.replace(b"model_", b"%05d_" % n)) for n in range(100)]
    script = write("more.ld", "_start = 1;")
    same_on_any_threads(*objects[:50], script, os.devnull, *objects[50:])
    said = same_on_any_threads(*objects[:70], "absent.o", ".", *objects[70:], status=1)
    assert "absent.o" in said.stderr
    said = same_on_any_threads(*objects, objects[3], status=1)
    assert "duplicate symbol: 00003_" in said.stderr
