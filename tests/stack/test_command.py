"""`fitlink stack` and `fitlink.measure_stack`: missing bounds, plans, objects and bad input."""

import json
import random
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest
from linking import compile_, drive, write
from support import command, run

from fitlink import LinkError, load_plan, measure_stack
from fitlink.stack import facts
from stack.emulator import measured_depth
from stack.programs import PRELUDE, TARGETS, build, build_random

FRAME = "volatile char pad[{}]; touch(pad);".format
# The source, what is said of it, and the value that goes in the plan's line.
UNBOUNDED = {
    "recursion": (
        f"KEEP int f(int n) {{ {FRAME(40)} return n ? f(n - 1) + pad[0] : 0; }}",
        "recursion: f > f",
        "10",
    ),
    "mutual recursion": (
        f"int f(int); KEEP int g(int n) {{ {FRAME(90)} return f(n) + pad[0]; }}"
        "KEEP int f(int n) { return n ? g(n - 1) + sink : 0; }",
        "recursion: f > g > f",
        "10",
    ),
    "alloca": (
        "KEEP int f(int n) { touch(__builtin_alloca(50 * n)); return sink; }",
        "f has a frame of variable size",
        "600",
    ),
    "variable-length array": (
        f"KEEP int f(int n) {{ {FRAME('50 * n')} return sink; }}",
        "f has a frame of variable size",
        "600",
    ),
    "false cycle": (
        f"KEEP int g(int n) {{ {FRAME(90)} return n; }} int f(int); Function spare = f;"
        "KEEP int f(int n) { hook = zero ? spare : g; return hook(n) + 1; }",
        "f calls through a pointer that ",
        '["g"]',
    ),
}


def stack(*arguments, **options):
    return command("stack", *arguments, **options)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", UNBOUNDED)
def test_the_printed_plan_lines_settle_it(case, target):
    source, reason, value = UNBOUNDED[case]
    main = "void start(void) { sink = f(zero + 9); finish(); }"
    level = ["-O0", "-O2"][len(case + target) % 2]
    program = build(target, PRELUDE + source + main, level, "-fno-pie")
    [entry] = measure_stack(program).to_json()["entries"]
    assert entry["bytes"] is None
    assert reason in entry["obstacles"][0]
    assert [link["name"] for link in entry["chain"][:2]] == ["start", "f"]
    heading, line = entry["plan"]
    if case == "false cycle" and heading == "[stack.recursion]":  # The flow shows that `f` arrives.
        value = "1"
    plan = tomllib.loads(f"{heading}\n{line.partition('=')[0]} = {value}")
    settled = measure_stack(program, plan=plan)["start"]
    assert measured_depth(program) <= settled.bytes < 1700
    assert any("(the plan)" in text for text in settled.assumptions)


def test_facts_that_match_one_function_are_all_kept():
    source = f"""int big(int n) {{ {FRAME(700)} return n; }} int small(int n) {{ return n; }}
        void start(void) {{ hook(0); }}"""
    plan = {"stack": {"calls": {"start": ["big"], "st*": ["small"]}}}
    assert measure_stack(build("thumb2", PRELUDE + source), plan=plan).total > 700


def test_call_into_a_shared_library():
    drive(write("hello.c", '#include <stdio.h>\nint main(void) { puts("hello"); return 0; }'))
    assert "no bound: puts is not in this file" in stack("out").stdout
    assert measure_stack("out", plan={"stack": {"frames": {"puts": 5000}}})["main"].bytes == 5016


def test_call_through_a_table_in_a_rom():
    source = (
        """void start(void) { hook = (Function)touch; sink = (*(Function **)0x1fff1ff8)[3](1); }"""
    )
    [obstacle] = measure_stack(build("thumb1", PRELUDE + source, "-O2"))["start"].obstacles
    assert "a call to an unknown address" in obstacle.reason


def test_empty_list_of_constructors():
    source = """extern Function __init_array_start[], __init_array_end[];
    void start(void) {
      for (Function *f = __init_array_start; f < __init_array_end; f++) (*f)(0);
    }"""
    assert measure_stack(build("thumb1", PRELUDE + source, "-Os")).total in (8, 16)


def test_a_record_larger_than_the_code_is_believed():
    source = """.thumb; .global start; .thumb_func; start: bx lr
        .section .stack_sizes; .word start; .uleb128 300"""
    entry = measure_stack(build("thumb2", source, suffix=".s"))["start"]
    assert entry.bytes == 300
    assert "as recorded, not 0 as decoded" in entry.assumptions[0]


PART = """
extern int buffer[], elsewhere(int);
static __attribute__((noinline)) int fill(int n) { volatile int pad[100]; return pad[n] = n; }
int kernel(int n) { return buffer[n] = fill(n) + 1; }
int forward(int n) { return elsewhere(n); }
int (*const table[])(int) = {kernel, elsewhere};
int dispatch(int n) { return table[n](n) + 1; }
int callback(int (*f)(int)) { return f(1) + 1; }
"""


@pytest.mark.parametrize("target", TARGETS)
def test_objects_with_undefined_symbols(target):
    compiler, *flags = TARGETS[target].gcc
    compile_("part.c", PART, *flags, "-O2", compiler=compiler)
    report = measure_stack([Path("part.o").read_bytes()])
    assert 400 <= report["kernel"].bytes < 450
    for name in ("forward", "dispatch", "callback"):
        assert "elsewhere is not in this file" in report[name].reasons
    settled = measure_stack(
        "part.o", entries=["forward"], plan={"stack": {"frames": {"else*": 64}}}
    )
    assert [entry.name for entry in settled.entries] == ["forward"]
    assert 64 <= settled.total <= 72


def test_entry_from_an_archive_and_in_cxx():
    compile_("part.cc", "namespace app { int work(int n) { volatile int a[99]; return a[n]; } }")
    [entry] = json.loads(stack("part.o", "--entry=app::work", "--json").stdout)["entries"]
    assert entry["bytes"] > 396
    assert entry["chain"] == [{"name": "_ZN3app4workEi", "bytes": entry["bytes"]}]
    run("ar", "rcs", "part.a", "part.o")
    assert measure_stack("part.a", entries=["_ZN3app4workEi"]).total == entry["bytes"]


def test_exit_status_follows_the_limit_in_the_plan():
    program = build("thumb2", PRELUDE + f"void start(void) {{ {FRAME(500)} }}")
    stack(program, "--plan", write("plan.toml", "[stack]\nmax = 600"))
    failed = stack(program, "--plan", write("plan.toml", "[stack]\nmax = 400"), status=1)
    assert "stack.max is 400" in failed.stderr


def test_a_library_is_read_as_its_plan_would_be():
    files = Path(facts.FOLDER, "libraries").iterdir()
    plans = [path for path in files if "stack" in tomllib.loads(path.read_text())]
    assert len(plans) > 5
    for path in plans:
        library = facts.Library(path.stem)
        assert load_plan({"stack": vars(library)}) == load_plan(path)
        sizes = (library.recursion, library.frames, library.priorities)
        assert all(type(size) is int for table in sizes for size in table.values())


def test_mistakes_are_named():
    program = build("thumb2", PRELUDE + "void start(void) {}")
    run("arm-none-eabi-strip", program, "-o", "stripped")
    for files, options, message in [
        (program, {"entries": ["strat"]}, "no function strat\n  did you mean start"),
        (program, {"plan": {"stack": {"calls": {"start": ["tuch"]}}}}, "did you mean touch"),
        (program, {"plan": {"stack": {"calls": {"start": ["<anyy>"]}}}}, "did you mean <any>"),
        ([program, "program.o"], {}, "already linked"),
        ("stripped", {}, "without a symbol table"),
        ("missing.elf", {}, "missing.elf: cannot read"),
        ([], {}, "no input"),
    ]:
        with pytest.raises(LinkError, match=message):
            measure_stack(files, **options)


@pytest.mark.parametrize("target", TARGETS)
def test_damaged_files_give_a_report_or_an_error(target, count=40):
    data, chance = build_random(target, 4)[0].read_bytes(), random.Random(target)
    used = [at for at, byte in enumerate(data) if byte and at >= 20]
    reports = 0
    for _ in range(count):
        damaged = bytearray(data)
        for at in chance.sample(used, chance.choice([1, 5, 40])):
            damaged[at] = chance.choice([0, 0xFF, chance.randrange(256)])
        with suppress(LinkError):
            reports += "The main stack" in str(measure_stack(damaged))
    assert reports


def test_position_independent_firmware_may_start_at_address_0():
    source = ".global _start; _start: addi sp, sp, -48; 1: j 1b"
    link = ["-pie", "--image-base=0", "-Ttext=0", "-e", "_start"]
    assert measure_stack(build("riscv64", source, suffix=".s", link=link, lld=True)).total == 48
