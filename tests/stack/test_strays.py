"""What rules out a function that a stray index seems to reach, and what only seems to.

The upper layer's callback fires the lower layer, so it makes a cycle unless it is ruled out there.
"""

from pathlib import Path

import pytest

from fitlink import measure_stack
from stack.applications import APPLICATIONS, build_application
from stack.callbacks import check_calls
from stack.emulator import measured_depth
from stack.programs import PRELUDE, build

API = "#define API __attribute__((noipa))\n"


def bound_of(program):
    return measure_stack(program, entries=["start"])["start"].bytes


@pytest.mark.parametrize(
    ("declared", "core", "is_ruled_out"),
    [
        ("static Function upper[4];", "m4", True),
        ("static Function upper[4];", "rv32", True),
        ("Function upper[4];", "m4", False),
        ("static Function upper[4];", "m3-lto", False),
        (
            'static Function upper[4]; extern Function all[4] __attribute__((alias("upper")));',
            "m0",
            False,
        ),
    ],
)
def test_only_its_own_unit_indexes_a_static_table(declared, core, is_ruled_out, monkeypatch):
    shared = f"{API} typedef void (*Function)(void); extern volatile int input, sink;"
    Path("upper.c").write_text(f"""{shared} {declared}
        API void add(Function f) {{ upper[input & 3] = f; }}
        API void above(void) {{ upper[input & 3](); sink = 0; }}""")
    source = f"""{shared} static Function lower[4]; void add(Function), above(void);
        API void below(void) {{ lower[input](); sink = 0; }}
        static void leaf(void) {{ USE(900); }}
        static void middle(void) {{ USE(500); below(); sink = 0; }}
        static void run(void) {{ lower[input] = leaf; add(middle); above(); }}"""
    monkeypatch.setitem(APPLICATIONS, "units", source)
    program = build_application("units", core, "-O2", "upper.c")
    assert bound_of(program) == (measured_depth(program) if is_ruled_out else None)


BIASED = f"""{PRELUDE} {API}
extern void *lower[], *upper[];
__asm(".data; .balign 4; .globl lower, upper; .type lower, %%object; .type upper, %%object;"
      "lower: .space 8; .size lower, 8; upper: .space 8; .size upper, 8; .text");
typedef struct {{ int low, high; }} Pair;
static int leaf(int x) {{ volatile char pad[900]; touch(pad); return x; }}
API void below(%s) {{ %s; sink = 0; }}
static %s {{ volatile char pad[500]; touch(pad); below(%s); sink = 0; }}
void start(void) {{
  lower[0] = leaf; upper[zero & 1] = middle; ((__typeof__(&middle))upper[zero & 1])(%s); finish();
}}"""
TWO = "int middle(int x, int y)"
# Each has the parameters of `below`, its call, the upper callback, and the arguments of those two.
UNFIT = {
    "an argument is not set": ("int i", "((Function)lower[i])(0)", TWO, "zero", "0, 0"),
    "the result is tested": (
        "int i",
        "if (((Function)lower[i])(0)) sink = 1",
        "void middle(int x)",
        "zero",
        "0",
    ),
}
MAY_FIT = {
    "the argument is set": ("int i", "((int (*)())lower[i])(0, 1)", TWO, "zero", "0, 0"),
    "it is handed on": ("int i, int y", "((int (*)())lower[i])(0, y)", TWO, "zero, y", "0, 0"),
    "it is half of a parameter": (
        "Pair p",
        "((int (*)())lower[p.low])(0, p.high)",
        TWO,
        "(Pair){zero, y}",
        "0, 0",
    ),
    "it is half of a result": (
        "int i",
        "long long both = wide / (zero + 1); ((int (*)())lower[i])((int)both, (int)(both >> 32))",
        TWO,
        "zero",
        "0, 0",
    ),
    "half of an argument is not set": (
        "int i",
        "Pair p; p.low = 0; ((int (*)(Pair))lower[i])(p)",
        "int middle(Pair p)",
        "zero",
        "(Pair){0}",
    ),
    "the result is not used": (
        "int i",
        "((Function)lower[i])(0)",
        "void middle(int x)",
        "zero",
        "0",
    ),
}


@pytest.mark.parametrize("target", ["thumb2", "riscv32"])
@pytest.mark.parametrize("name", UNFIT)
def test_a_callee_must_fit_the_registers_of_its_call(name, target):
    program = build(target, BIASED % UNFIT[name], "-O2", "-g", link=["-Tdata=0x20000000"])
    assert 1400 < measured_depth(program) == bound_of(program)


@pytest.mark.parametrize("name", MAY_FIT)
def test_a_callee_that_may_fit_the_registers_counts(name):
    assert bound_of(build("riscv32", BIASED % MAY_FIT[name], "-O2", "-g")) is None


def test_a_function_has_a_result_if_dwarf_gives_no_types():
    tested = ("int i", "if (((Function)lower[i])(0)) sink = 1", "int middle(void)", "zero", "")
    assert bound_of(build("riscv32", BIASED % tested, "-O2", "-g1")) is None


def test_an_atomic_counter_leaves_the_layers_apart():
    source = f"""{PRELUDE}
    static Function volatile lower, upper; static int count;
    static int leaf(int x) {{ volatile char pad[900]; touch(pad); return x; }}
    static int middle(int x) {{ volatile char pad[500]; touch(pad); return lower(x) + 1; }}
    void start(void) {{
      __atomic_fetch_add(&count, 1, __ATOMIC_RELAXED);
      lower = leaf; upper = middle; upper(count); finish();
    }}"""
    program = build("thumb2", source, "-O2", link=["-Tdata=0x20000000"])
    assert 1400 < measured_depth(program) == bound_of(program)


def test_an_exclusive_store_at_an_offset_reaches_another_variable():
    source = f"""{PRELUDE}
    extern Function volatile first, second;
    __asm(".data; .balign 4; .globl first, second; .type first, %object; .type second, %object;"
          "first: .space 4; .size first, 4; second: .space 4; .size second, 4; .text");
    static int big(int x) {{ volatile char pad[900]; touch(pad); return x; }}
    static int small(int x) {{ return x; }}
    void start(void) {{
      second = small;
      __asm volatile("ldrex r3, [%0, #4]; strex r3, %1, [%0, #4]" :: "r"(&first), "r"(big) : "r3");
      second(0); finish();
    }}"""
    program = build("thumb2", source, "-O2", link=["-Tdata=0x20000000"])
    assert 900 < measured_depth(program) <= bound_of(program)


FORMATTING = f"""{PRELUDE} {API}
struct Table {{ void *drop; size_t size, alignment; Function write_str, write_char, write_fmt; }};
const struct Table *volatile writer, *volatile spare[2];
Function volatile argument; volatile char text[8];
#ifdef INLINED
#define CORE extern inline __attribute__((gnu_inline, always_inline))
#else
#define CORE API
#endif
CORE int pad(int x) __asm("%s"); CORE int write(int x) __asm("%s");
CORE int pad(int x) {{ return writer->write_str(x) + writer->write_char(x); }}
CORE int write(int x) {{ return writer->write_str(x) + argument(x); }}
static int write_fmt(int x) __asm("_ZN4core3fmt5Write9write_fmt17h0cE");
static int display(int x) {{ volatile char bytes[500]; touch(bytes); return pad(x) + 1; }}
static int put(int x) {{ return x; }}
static int put_slowly(int x) {{ volatile char bytes[900]; touch(bytes); return x; }}
static int write_fmt(int x) {{ return write(x) + 1; }}
const struct Table uart = {{0, 4, 4, put, put, write_fmt}};
const struct Table flash = {{0, 0, 1, put_slowly, put, write_fmt}};
void start(void) {{
  writer = &uart; spare[0] = &flash; argument = display; hook = put_slowly; hook(0);
  for (int k = zero; k < 4; k++)
    text[(volatile char *)&writer - text + zero + k] = ((volatile char *)spare)[k];
  write(0); finish();
}}"""


@pytest.mark.parametrize(
    ("pad", "write", "is_cores"),
    [
        ("_RNvMsa_NtCs1Gn_4core3fmtNtB5_9Formatter3pad", "_RNvNtCs1Gn_4core3fmt5write", True),
        ("_ZN4core3fmt9Formatter3pad17h0aE", "_ZN4core3fmt5write17h0bE", True),
        ("_ZN4mine3fmt9Formatter3pad17h0aE", "_ZN4mine3fmt5write17h0bE", False),
    ],
)
@pytest.mark.parametrize("flags", [[], ["-DINLINED", "-g"]])
def test_rusts_formatter_reaches_only_writers(pad, write, is_cores, flags):
    """The writer is changed by its bytes, which might as well have come from any pointer."""
    program = build("riscv32", FORMATTING % (pad, write), "-O2", *flags, link=["-Tdata=0x20000000"])
    measured, _, missed = check_calls(program)
    assert not missed
    assert 1400 < measured <= bound_of(program) if is_cores else bound_of(program) is None
