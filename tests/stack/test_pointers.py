"""Calls through pointers that are easy to resolve wrongly. The bound must cover `deep`."""

import pytest

from fitlink import measure_stack
from stack.emulator import measured_depth
from stack.programs import PRELUDE, TARGETS, build

FUNCTIONS = """
static KEEP int shallow(int x) { return sink; }
static KEEP int other(int x) { return sink + 1; }
static KEEP int deep(int x) { volatile char pad[900]; touch(pad); return pad[0]; }
"""
# What comes before `start`, and its body.
CASES = {
    "index biased onto another table": (
        "const Function a[] = {shallow, other}, b[] = {deep, other}, c[] = {other, shallow};",
        "sink = b[two - 2L](0);",
    ),
    "index biased beside a table in use": (
        "const Function a[] = {shallow, other}, b[] = {deep, other}, c[] = {other, shallow};"
        "KEEP void use(void) { sink = a[zero](0) + c[zero](0) + b[1 + zero](0) * 0; }",
        "sink = b[two - 2L](0); if (zero) use();",
    ),
    "loop that counts up to zero": (
        "const Function a[] = {shallow, other}, b[] = {other, deep}, c[] = {other, shallow};",
        "for (long i = zero; i < 2; i++) sink = b[i](0);",
    ),
    "loop from the end": (
        "const Function a[] = {shallow, other}, b[] = {deep, other, other}, c[] = {other, other};",
        "for (const Function *p = b + 3; p != b + zero;) sink = (*--p)(0);",
    ),
    "local changed by a callee": (
        "KEEP void choose(Function *f) { *f = deep; }",
        "Function f = shallow; choose(&f); sink = f(0);",
    ),
    "local changed from a member's address": (
        "struct Job { Function run; int node; };"
        "KEEP void choose(int *node) { ((Function *)node)[-1] = deep; }",
        "struct Job job = {shallow}; choose(&job.node); sink = job.run(0);",
    ),
    "local changed by index": (
        "",
        "Function f[3]; f[0] = shallow; f[zero] = deep; sink = f[0](0);",
    ),
    "table that is written": (
        "Function table[] = {shallow, other}; KEEP void set(void) { table[0] = deep; }",
        "set(); sink = table[zero](0);",
    ),
    "pair stored at once": (
        "KEEP void set(struct Driver *d) { d->open = deep; d->close = other; } struct Driver d;",
        "set(&d); sink = (*(volatile Function *)&d.open)(0);",
    ),
    "list made by the linker": (
        '#define ITEM(f) __attribute__((section("items"), used)) const Function item_##f = f;\n'
        "ITEM(shallow) ITEM(deep) ITEM(other)"
        "extern const Function __start_items[], __stop_items[];",
        "for (const Function *p = __start_items; p < __stop_items; p++) sink = (*p)(0);",
    ),
    "packed table": (
        "const struct __attribute__((packed)) { char key; Function run; } table[] ="
        "{{1, shallow}, {2, deep}, {3, other}};",
        "sink = table[zero + 1].run(0);",
    ),
    "switch that picks a function": (
        "KEEP Function pick(int x) { switch (x) { case 0: return other; case 1: return shallow;"
        "case 2: return deep; case 3: return other; case 4: return shallow; } return other; }",
        "sink = pick(two)(0);",
    ),
    "computed goto": (
        "KEEP int go(int x) { static void *volatile to[] = {&&a, &&b}; goto *to[x];"
        "a: return 1; b: return deep(x) + 1; }",
        "hook = other; sink = go(zero + 1);",
    ),
    "callback on the stack": (
        "KEEP int far(int a, int b, int c, int d, int e, int f, int g, int h, Function i)"
        "{ return i(a + b + c + d + e + f + g + h) + 1; }",
        "sink = far(1, 2, 3, 4, 5, 6, 7, sink, deep) + far(sink, 1, 1, 1, 1, 1, 1, 1, other);",
    ),
}
BUILDS = [(compiler, level) for compiler in ("gcc", "clang") for level in ("-O0", "-O2", "-Os")]


def check_case(case, target, compiler, level, *flags):
    before, body = CASES[case]
    main = f"volatile int two = 2;\n{before}\nvoid start(void) {{ {body} finish(); }}"
    source = PRELUDE + FUNCTIONS + main
    program = build(target, source, level, *flags, compiler=compiler, lld=compiler == "clang")
    assert 900 < measured_depth(program) <= measure_stack(program)["start"].bytes


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", CASES)
def test_bound_covers_the_callee(case, target):
    turn = list(CASES).index(case) + list(TARGETS).index(target)
    check_case(case, target, *BUILDS[turn % len(BUILDS)], "-fno-pie")


@pytest.mark.parametrize("bias", [-3, 3, 11])
@pytest.mark.parametrize("target", TARGETS)
def test_biased_index_among_tables_that_are_all_in_use(target, bias):
    """The compiler folds the bias into the base, which then lies in the middle of another table."""
    rows = ", ".join(["shallow", "other"] * 3)
    tables = "".join(f"const Function {name}[] = {{{rows}}};" for name in "abde")
    source = f"""{PRELUDE}{FUNCTIONS} {tables} const Function c[] = {{deep, other, {rows}}};
        const Function f[] = {{{rows}}}; volatile long index = {bias};
        KEEP int far(long i) {{ volatile char pad[500]; touch(pad); return c[i - {bias}](0) + 1; }}
        void start(void) {{
          sink = a[zero](0) + b[zero](0) + c[zero](0) + d[zero](0) + e[zero](0) + f[zero](0);
          sink = far(index); finish();
        }}"""
    program = build(target, source, "-O2", "-fno-pie")
    assert 1400 < measured_depth(program) <= measure_stack(program)["start"].bytes
