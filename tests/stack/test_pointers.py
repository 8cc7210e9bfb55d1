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
    "table of two dimensions": (
        "const Function t[3][2] = {{shallow, other}, {other, other}, {other, deep}};",
        "sink = t[two][zero + 1](0);",
    ),
    "table chosen at run time": (
        "const Function a[] = {shallow, other}, b[] = {other, deep};",
        "const Function *t = zero ? a : b; sink = t[zero + 1](0);",
    ),
    "table of tables": (
        "const struct Driver a = {shallow, other}, b = {other, deep}, *const t[] = {&a, &b, &a};",
        "sink = t[zero + 1]->close(0);",
    ),
    "table copied to the frame": (
        "const struct Driver a = {shallow, other}, b = {other, deep};",
        "struct Driver d = a; if (two) d = b; sink = d.close(0);",
    ),
    "table stepped by its callee": (
        "const Function a[] = {shallow, other, deep, 0};"
        "KEEP void all(const Function *p) { while (*p) sink = (*p++)(0); }",
        "all(a);",
    ),
    "table stepped by bytes": (
        "const Function a[] = {shallow, other, deep};"
        "KEEP int at(const char *p, long n) { return (*(const Function *)(p + n))(0) + 1; }",
        "sink = at((const char *)a, two * sizeof *a);",
    ),
    "member of an element": (
        "const struct Driver a[] = {{shallow, other}, {other, deep}};"
        "KEEP int use(const struct Driver *d) { return d->close(0) + 1; }",
        "sink = use(a) + use(a + zero + 1);",
    ),
    "either member": (
        "const struct Driver a[] = {{shallow, other}, {other, deep}};",
        "const struct Driver *d = a + zero + 1; sink = (two ? d->close : d->open)(0);",
    ),
    "linked list of constants": (
        "struct N { const struct N *next; Function f; };"
        "const struct N c = {0, deep}, b = {&c, other}, a = {&b, shallow};",
        "for (const struct N *volatile h = &a, *n = h; n; n = n->next) sink = n->f(0);"
        "for (const struct N *n = &a; n && sink != 99; n = n->next) sink = n->f(0);",
    ),
    "default for a missing callback": (
        "KEEP int use(Function f) { if (!f) f = deep; return f(0) + 1; }",
        "sink = use(other) + use(0);",
    ),
    "callbacks that swap in a loop": (
        "KEEP int use(Function f, Function g, int n)"
        "{ while (n--) { Function h = f; f = g; g = h; } return f(0) + 1; }",
        "sink = use(other, deep, zero + 1) + use(other, shallow, zero);",
    ),
    "variadic callback": (
        "KEEP int use(int n, ...) { va_list v; va_start(v, n); Function f = shallow;"
        "while (n--) f = va_arg(v, Function); va_end(v); return f(0) + 1; }",
        "sink = use(two, other, deep);",
    ),
    "local changed through a kept address": (
        "Function *volatile where; KEEP void change(void) { *where = deep; }",
        "Function f; where = &f; f = shallow; change(); sink = f(0);",
    ),
    "local changed byte by byte": (
        "const Function a[] = {deep};",
        "union { Function f; char b[8]; } u; u.f = shallow;"
        "for (int i = zero; i < sizeof *a; i++) u.b[i] = ((volatile char *)a)[i]; sink = u.f(0);",
    ),
    "tables that a script puts side by side": (
        "#define IN(s) __attribute__((section(s), used, aligned(sizeof(void *))))\n"
        'IN("items") const Function a[] = {shallow, other, other}; IN("items") const Function '
        "b[] = {deep}; extern const Function __start_items[], __stop_items[];",
        "for (long i = zero; i < __stop_items - __start_items; i++) sink = __start_items[i](0);",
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


@pytest.mark.parametrize(
    ("case", "flags"),
    [
        ("index biased onto another table", ["-Os", "-fpie"]),
        ("local changed by index", ["-O2", "-fno-pie"]),  # `shallow` lies at the start of a page.
    ],
)
def test_cases_that_depend_on_addresses(case, flags):
    check_case(case, "x86-64", "gcc", *flags)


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
