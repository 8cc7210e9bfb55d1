"""Callbacks that pass through one slot of a frame at different times, or through one helper.

Each must be told from the others, or the layers make a false cycle. And none may be lost.
"""

from itertools import product

import pytest

from fitlink import measure_stack
from stack.applications import APPLICATIONS, build_application
from stack.callbacks import check_calls
from stack.emulator import measured_depth
from stack.slots import build_slots

SHARED = """
#define API __attribute__((noipa))
typedef void (*Function)(void);
"""
# The upper callback calls the lower one, and `run` installs both.
LAYERS = """
Function volatile upper, lower;
static void bottom(void) { USE(1500); }
static void top(void) { USE(1500); lower(); sink = 0; }
%s
static void run(void) { %s; upper(); }
"""
APART = {
    "temporaries": (
        "struct Setup { int id; Function f; };"
        "API void set_upper(const struct Setup *s) { upper = s->f; }"
        "API void set_lower(const struct Setup *s) { lower = s->f; }",
        "{ struct Setup s = {1, top}; set_upper(&s); }"
        "{ struct Setup s = {2, bottom}; set_lower(&s); }",
    ),
    "one variable": (
        "API void set_upper(Function *f) { upper = *f; }"
        "API void set_lower(Function *f) { lower = *f; }",
        "Function f = top; set_upper(&f); f = bottom; set_lower(&f)",
    ),
    "one variable that is read in place": (
        "",
        "Function volatile f = top; upper = f; f = bottom; lower = f",
    ),
    "arguments on the stack": (
        "#define EIGHT int a, int b, int c, int d, int e, int f, int g, int h\n"
        "API void set_upper(EIGHT, Function k) { upper = k; }"
        "API void set_lower(EIGHT, Function k) { lower = k; }",
        "set_upper(1, 2, 3, 4, 5, 6, 7, 8, top); set_lower(1, 2, 3, 4, 5, 6, 7, 8, bottom)",
    ),
    "a helper that is told which": (
        "API void set(int id, Function f) {"
        "  if (input) return;"
        "  switch (id) { case 0: upper = f; break; case 1: lower = f; break; case 2: sink = 1; }}",
        "set(0, top); set(1, bottom)",
    ),
    "a helper that is told which, through a pointer": (
        "API void store(unsigned id, Function f)"
        "{ if (id == 7) upper = f; else lower = f, sink = 0, sink = 1; }"
        "API void hand(unsigned id, Function f) { if (id > 2) store(id, f); }"
        "void (*volatile set)(unsigned, Function) = hand;",
        "set(7, top); set(8, bottom)",
    ),
    "many layers of helpers": (
        "API Function volatile *a(Function volatile *p) { return p; }"
        + "".join(
            f"API Function volatile *{outer}(Function volatile *p)"
            f"{{ p = {inner}(p); sink = 0; return p; }}"
            for inner, outer in zip("abcde", "bcdef", strict=True)
        ),
        "*f(&upper) = top; *f(&lower) = bottom",
    ),
}
# `deep` has another caller, so if `call` loses it, nothing else makes up for that.
HIDDEN = """
Function volatile other, kept;
static void small(void) { sink = 2; }
static void tiny(void) { sink = 3; }
static void deep(void) { USE(2000); }
API void keep(Function *f) { kept = *f; }
API void ignore(void *f) { sink = 0; }
%s
API void install(void) { %s; }
API void call(void) { USE(1000); kept(); sink = 0; }
static void run(void) {
  other = deep; other(); other = tiny; other();
  kept = small; install(); call();
}
"""
CHOOSE = "API void choose(int n, Function f) { if (n == 1) kept = f; else other = f; }"
TOGETHER = {
    "an address that is kept": (
        "Function *volatile place; API void lend(Function *f) { place = f; }"
        "API void fetch(void) { kept = *place; }",
        "Function f = small; lend(&f); f = deep; fetch(); f = tiny; ignore(&f)",
    ),
    "an address that is kept and written through": (
        "Function *volatile place; API void lend(Function *f) { place = f; }"
        "API void fill(void) { *place = deep; }",
        "Function f = small; lend(&f); f = tiny; fill(); keep(&f)",
    ),
    "an address that is returned": (
        "API Function *same(int n, Function *f) { return f; }",
        "Function f = small, *p = same(0, &f); f = deep; keep(p); f = tiny; ignore(&f)",
    ),
    "an address that the library returns": (
        "void *(*volatile fill)(void *, int, size_t) = memset;",
        "Function f = small, *p = fill(&f, 0, input); f = deep; keep(p); f = tiny; ignore(&f)",
    ),
    "a slot that a callee writes": (
        "API void fill(Function *f) { *f = deep; }",
        "Function f = small; fill(&f); if (input) f = tiny; keep(&f)",
    ),
    "a store that is skipped": (
        "",
        "Function volatile f = deep; if (input) f = small; kept = f; f = tiny; other = f",
    ),
    "a store to either of two slots": (
        "",
        "Function volatile f = small, g = small; other = f; f = deep;"
        "*(input ? &f : &g) = tiny; kept = f",
    ),
    "the turn before": (
        "",
        "Function f = small; for (int i = input; i < 2; i++) { keep(&f); f = deep; }",
    ),
    "a second return": (
        "jmp_buf context; API void leave(void) { longjmp(context, 1); }",
        "Function volatile f = small; if (setjmp(context)) kept = f; else f = deep, leave()",
    ),
    "a number that differs by path": (
        CHOOSE,
        "int n = 0; if (!input) n = 1, sink = 0; choose(n, deep)",
    ),
    "a number that a loop changes": (CHOOSE, "for (int n = 0; n < input + 2; n++) choose(n, deep)"),
    "a number that a callee changes": (
        CHOOSE + "API void bump(int *n) { ++*n; }",
        "int n = 0; bump(&n); choose(n, deep)",
    ),
    "a number that is changed through memory": (
        CHOOSE + "int volatile *volatile place;",
        "int volatile n; place = &n; n = 0; *place = 1; choose(n, deep)",
    ),
    "a number that an index changes": (
        CHOOSE,
        "char volatile n[4]; n[0] = 0; n[input] = 1; choose(n[0], deep)",
    ),
    "a number that is negative": (
        "API void choose(signed char n, Function f) { if (n < 1) kept = f; else other = f; }",
        "choose(-1, deep)",
    ),
    "a number that a second return changes": (
        CHOOSE + "jmp_buf context; API void leave(void) { longjmp(context, 1); }",
        "int volatile n = 0; setjmp(context); choose(n, deep); if (!n) n = 1, leave()",
    ),
}
BUILDS = [*product(["m4", "rv32", "m0"], ["-O2", "-O0", "-Os"])]


def builds(cases):
    """Two for each case, so that each core and level is used."""
    return [
        (name, *BUILDS[(n + more) % len(BUILDS)]) for n, name in enumerate(cases) for more in (0, 4)
    ]


def depth_and_bound(monkeypatch, source, *build):
    monkeypatch.setitem(APPLICATIONS, "sharing", SHARED + source)
    file = build_application("sharing", *build)
    return measured_depth(file), measure_stack(file)["start"].bytes


@pytest.mark.parametrize(("name", "core", "level"), builds(APART))
def test_layers_are_told_apart(name, core, level, monkeypatch):
    depth, bound = depth_and_bound(monkeypatch, LAYERS % APART[name], core, level)
    assert 3000 < depth == bound


@pytest.mark.parametrize(("name", "core", "level"), builds(TOGETHER))
def test_no_callback_is_lost(name, core, level, monkeypatch):
    depth, bound = depth_and_bound(monkeypatch, HIDDEN % TOGETHER[name], core, level)
    assert 3000 < depth <= bound


@pytest.mark.parametrize("seed", range(12))
def test_random_program(seed):
    assert not check_calls(build_slots(seed))[2]


def test_a_store_that_is_conditional_overwrites_nothing(monkeypatch):
    body = """Function volatile f = small; other = f; f = deep;
        __asm volatile("cmp %1, #0; it ne; strne %2, %0" : "+m"(f) : "r"(input), "r"(tiny) : "cc");
        kept = f"""
    depth, bound = depth_and_bound(monkeypatch, HIDDEN % ("", body), "m4", "-O2")
    assert 3000 < depth <= bound


@pytest.mark.parametrize(("core", "level"), [("m4", "-O2"), ("m0", "-Os"), ("m3-lto", "-O0")])
def test_two_layers_of_std_function(core, level):
    file = build_application("closures", core, level)
    assert 1800 < measured_depth(file) <= measure_stack(file).total <= 1.1 * measured_depth(file)
