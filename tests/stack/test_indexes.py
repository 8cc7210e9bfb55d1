"""An index may be meant for any array in its range, and a range must hold in every run."""

import pytest

from fitlink import measure_stack
from fitlink.stack.report import plan_lines
from stack.addresses import check_addresses
from stack.applications import APPLICATIONS, CORES, build_application
from stack.emulator import measured_depth
from stack.overruns import OVERRUNS, build_overrun
from stack.programs import PRELUDE, build, build_random

TARGETS = ["thumb1", "thumb2", "riscv32"]


@pytest.mark.parametrize(("number", "name"), list(enumerate(OVERRUNS)))
def test_recursion_by_an_index_that_strays_asks_for_one_fact(number, name):
    program = build_overrun(name, TARGETS[number % 3], "gcc", "-O2", "-DAGAIN")
    entry = measure_stack(program)["start"]
    assert entry.bytes is None
    [reason], (_, line) = entry.reasons, plan_lines([entry])
    assert "program.c:" in reason and line.startswith(("fire = ", "big = "))
    report = measure_stack(program, plan={"stack": {"recursion": {"fire": 3}}})
    assert 4200 < measured_depth(program) <= report["start"].bytes


# Each has declarations, and calls one of `lower`, which lies just before `upper`.
LIMITS = {
    "mask": ("", "lower[input & 3](0)"),
    "comparison": ("", "unsigned i = input; if (i < 4) lower[i](0)"),
    "signed comparisons": ("", "int i = input; if (i >= 0 && i < 3) lower[i](0)"),
    "first of 10": ("", "unsigned i = input + 10; if (i > 9 && i < 14) lower[i - 10](0)"),
    "remainder": ("", "lower[(unsigned)input % 3](0)"),
    "remainder of a byte": ("", "lower[(unsigned char)input % 3u](0)"),
    "loop": ("", "for (int i = 0; i < 4; i++) if (lower[i]) lower[i](0)"),
    "argument": ("API void at(int i) { lower[i](0); sink = 0; }", "at(0); at(input & 2)"),
    "counter": (
        "static int count; API void add(Function f) { if (count < 4) lower[count++] = f; }",
        "add(leaf); for (int i = 0; i < count; i++) lower[i](0)",
    ),
}
# The same, but for one detail that lets the index reach `upper`.
LOOPHOLES = {
    "wide mask": ("", "lower[input & 7](0)"),
    "off by one": ("", "unsigned i = input; if (i <= 4) lower[i](0)"),
    "only a lower limit": ("", "int i = input; if (i >= 0) lower[i](0)"),
    "changed after its test": ("", "if ((unsigned)input < 4) lower[input](0)"),
    "a loop that may skip its test": (
        "",
        "for (int i = 0; input || i != 4; i++) if (lower[i]) lower[i](0)",
    ),
    "a caller through a pointer": (
        "API int at(int i) { return lower[i](0) + 1; }",
        "at(0); hook = at; hook(input)",
    ),
    "a counter that is lent": (
        "static int count; API void add(Function f) { if (count < 4) lower[count++] = f; }"
        "API void set(int *to) { *to = input; }",
        "set(&count); add(leaf); for (int i = 0; i < count; i++) lower[i](0)",
    ),
    "a counter that is set elsewhere": (
        "static int count; API void add(Function f) { if (count < 4) lower[count++] = f; }"
        "API void set(void) { count = 9; }",
        "set(); add(leaf); for (int i = 0; i < count; i++) lower[i](0)",
    ),
    "a counter with no limit": (
        "static int count; API void add(Function f) { lower[count++ & 3] = f; }",
        "add(leaf); for (int i = 0; i < count; i++) lower[i](0)",
    ),
}
LAYERS = f"""{PRELUDE}
#define API __attribute__((noipa))
extern Function lower[], upper[]; volatile int input;
__asm(".data; .balign 4; .globl lower, upper; .type lower, %%object; .type upper, %%object;"
      "lower: .space 16; .size lower, 16; upper: .space 16; .size upper, 16; .text");
static int leaf(int x) {{ volatile char pad[900]; touch(pad); return x; }}
%s
API void below(void) {{ %s; sink = 0; }}
static int middle(int x) {{ volatile char pad[500]; touch(pad); below(); return x; }}
void start(void) {{ lower[0] = leaf; upper[input & 3] = middle; upper[input & 3](0); finish(); }}"""
BUILDS = [(target, level) for level in ("-O2", "-O0", "-Os") for target in TARGETS]


@pytest.mark.parametrize("name", LIMITS)
def test_a_limit_keeps_two_tables_of_one_type_apart(name):
    number = list(LIMITS).index(name)
    for target, level in (BUILDS[(number + 4 * turn) % len(BUILDS)] for turn in range(2)):
        program = build(target, LAYERS % LIMITS[name], level, "-g", link=["-Tdata=0x20000000"])
        assert 1400 < measured_depth(program) == measure_stack(program)["start"].bytes
        assert not check_addresses(program)[1]


@pytest.mark.parametrize(("number", "name"), list(enumerate(LOOPHOLES)))
def test_a_limit_with_a_loophole_proves_nothing(number, name):
    for target, level in (BUILDS[number], ("riscv32", "-O2")):
        program = build(target, LAYERS % LOOPHOLES[name], level, "-g")
        assert measure_stack(program)["start"].bytes is None


def test_runs_stay_in_their_ranges():
    checked = 0
    for number, name in enumerate(list(APPLICATIONS)[::5]):
        flags = [["-O0"], ["-O2"], ["-Os", "-DPRINT"]][number % 3]
        count, wrong = check_addresses(build_application(name, list(CORES)[number % 4], *flags))
        assert not wrong, name
        checked += count
    for seed in range(6):
        count, wrong = check_addresses(build_random(TARGETS[seed % 3], seed)[0])
        assert not wrong, seed
        checked += count
    assert checked > 20


def test_a_tasks_argument_that_is_kept_apart_from_its_address():
    source = f"""{PRELUDE}
    static int big(int x) {{ volatile char pad[900]; touch(pad); return x; }}
    static int small(int x) {{ return x; }}
    void *volatile entry; Function volatile argument;
    __attribute__((noipa)) void worker(Function given) {{
      volatile char pad[500]; touch(pad);
      Function volatile f = zero ? small : given; f(0); finish();
    }}
    KEEP void launch(void) {{
      volatile char pad[1000]; touch(pad);
      __asm volatile("csrs mstatus, %2; csrw mepc, %0; lw a0, (%1); mret"
                     :: "r"(entry), "r"(&argument), "r"(0x1800) : "a0");
    }}
    void start(void) {{ hook = big; hook(0); entry = worker; argument = big; launch(); }}"""
    program = build("riscv32", source, "-O2", "-march=rv32imac_zicsr")
    report = measure_stack(program)
    assert 2400 < measured_depth(program) <= report["start"].bytes + report["worker"].bytes


@pytest.mark.parametrize("name", ["__sbi_call", "_sbrk"])
def test_a_reserved_name_does_not_keep_an_index_in_its_array(name):
    source = f"""{PRELUDE}
    static int small(int x) {{ return x; }}
    static int big(int x) {{ volatile char pad[900]; touch(pad); return x; }}
    const Function lower[4] = {{small, small}}, upper[4] = {{big, small}};
    volatile int input = 4;
    __attribute__((noipa)) void {name}(void) {{
      volatile char pad[500]; touch(pad); lower[input](0); sink = 0;
    }}
    void start(void) {{ lower[zero & 1](0); upper[zero & 1](0); {name}(); finish(); }}"""
    program = build("riscv32", source, "-O2", "-fno-toplevel-reorder")
    assert 1400 < measured_depth(program) <= measure_stack(program)["start"].bytes
