"""Recursion that a flag stops, and programs that only look like it."""

from itertools import cycle

import pytest

from fitlink import measure_stack
from stack.emulator import measured_depth
from stack.programs import PRELUDE, build

PANIC = f"""{PRELUDE}
static %(type)s crashed;
%(others)s
KEEP void panic(void);
KEEP void report(void) {{ volatile char page[200]; touch(page); if (!zero) panic(); sink = 0; }}
KEEP void halt(void) {{ volatile char page[500]; touch(page); }}
KEEP void panic(void) {{ %(body)s; halt(); sink = 0; }}
void start(void) {{ %(first)s; report(); finish(); }}"""
GUARD = "if (!crashed) { crashed = 1; report(); }"


def program(target, *flags, body=GUARD, type="int", others="", first="", **options):
    source = PANIC % {"body": body, "type": type, "others": others, "first": first}
    return build(target, source, *flags, **options)


@pytest.mark.parametrize(
    ("target", "level", "compiler", "type"),
    [
        ("thumb1", "-Os", "gcc", "int"),
        ("thumb2", "-O2", "gcc", "_Bool"),
        ("riscv32", "-O0", "gcc", "short"),
        ("thumb2", "-O2", "clang", "volatile int"),
        ("a32", "-O2", "gcc", "char"),
        ("riscv32", "-Os", "gcc", "int"),
        ("riscv64", "-O2", "gcc", "char"),
        ("aarch64", "-O2", "gcc", "int"),
    ],
)
def test_a_flag_that_stays_set_stops_recursion(target, level, compiler, type):
    file = program(target, level, compiler=compiler, type=type)
    report = measure_stack(file)
    assert 900 < measured_depth(file) == report.total
    assert any("crashed" in text for text in report["start"].assumptions)


CLEAR = "KEEP void clear(volatile int *flag) { *flag = 0; }"
NEAR_MISSES = {
    "set too late": {"body": "if (!crashed) { report(); crashed = 1; }"},
    "set on one path": {"body": "if (!crashed) { if (sink) crashed = 1; report(); }"},
    "tested on one path": {"body": "if (sink || !crashed) { crashed = 1; report(); }"},
    "tested for what is stored": {"body": "if (crashed == 1) { crashed = 1; report(); }"},
    "tested for another value": {"body": "if (crashed != 2) { crashed = 1; report(); }"},
    "another flag is set": {"body": "if (!crashed) { sink = 1; report(); }"},
    "called outside it too": {"body": f"{GUARD} if (sink) report()"},
    "called by a pointer too": {"body": f"{GUARD} hook(0)", "first": "hook = (Function)report"},
    "cleared": {"body": f"{GUARD} crashed = 0"},
    "cleared elsewhere": {"first": "crashed = 0"},
    "given any value": {"first": "crashed = sink"},
    "cleared in part": {"first": "*(volatile char *)&crashed = 0"},
    "exchanged": {"first": "__atomic_exchange_n(&crashed, 0, __ATOMIC_RELAXED)"},
    "passed": {"others": CLEAR, "first": "clear(&crashed); clear(&sink)"},
    "chosen": {"first": "*(zero ? &crashed : &sink) = 0"},
    "kept in data": {"others": "volatile int *volatile flag = &crashed;", "first": "*flag = 0"},
    "stored": {"others": "volatile int *volatile flag;", "first": "flag = &crashed; *flag = 0"},
    "cleared past the cache": {"first": "*(volatile int *)((long)&crashed | 0x40000000) = 0"},
    "returned": {
        "others": "__attribute__((noipa)) volatile int *flag(void) { return &crashed; }",
        "first": "*flag() = 0",
    },
}


@pytest.mark.parametrize(("target", "kind"), [*zip(cycle(["riscv32", "thumb2"]), NEAR_MISSES)])
def test_a_flag_that_may_not_stop_recursion(target, kind):
    file = program(target, "-O2", type="volatile int", **NEAR_MISSES[kind])
    assert measure_stack(file).total is None


def test_a_flag_is_cleared_from_a_nearby_address_that_was_spilled():
    others = """KEEP void clear(void) {
      __asm volatile("ldr r0, =crashed - 8; push {r0}; pop {r1}; movs r0, #0; str r0, [r1, #8]"
                     ::: "r0", "r1", "cc");
    }"""
    assert measure_stack(program("thumb2", "-O2", others=others, first="clear()")).total is None


@pytest.mark.parametrize("body", ["*%s = 0", "clear(%s)"])
def test_a_flag_is_cleared_through_its_bit_band_alias(body):
    first = body % "(volatile int *)(0x22000000 + ((unsigned)&crashed - 0x20000000) * 32)"
    file = program("thumb2", "-O2", others=CLEAR, first=first, link=["-Tbss=0x20000000"])
    assert measure_stack(file).total is None


WIPE = """extern char __bss_start[], _end[]; volatile int later;
KEEP void wipe(void) { for (volatile char *at = __bss_start; at < _end; at++) *at = later; }"""


@pytest.mark.parametrize("target", ["thumb2", "riscv32"])
def test_a_flag_is_cleared_with_its_whole_section(target):
    """Start-up code may do that, and a restart from beneath the flag may not."""
    options = {"others": WIPE, "type": "volatile int", "first": "wipe()"}
    assert measure_stack(program(target, "-O2", **options)).total is not None
    body = "if (!crashed) { crashed = 1; wipe(); report(); }"
    assert measure_stack(program(target, "-O2", body=body, **options)).total is None


def test_a_flag_whose_address_the_loader_supplies():
    options = {**NEAR_MISSES["kept in data"], "link": ["-pie"], "lld": True}
    assert measure_stack(program("aarch64", "-O2", "-fpie", **options)).total is None
