"""Callbacks in RAM. Every call that the emulator makes must be one that the analysis allows."""

from pathlib import Path

import pytest
from support import run

from fitlink import measure_stack
from fitlink.elf.image import Image
from fitlink.plan import Plan
from fitlink.stack.analysis import Analysis
from fitlink.stack.flow import answers, calls, members, solver
from fitlink.stack.program import Executable
from stack.applications import APPLICATIONS, CORES, build_application
from stack.callbacks import WAYS, build_callbacks, check_calls
from stack.emulator import measured_depth
from stack.firmware import LIBRARIES, build_firmware
from stack.overruns import build_overrun
from stack.programs import PRELUDE, build
from stack.test_closed_world import on_newlib

TARGETS = ["thumb1", "thumb2", "riscv32"]
# The code of these does not always show which of two neighbouring objects is meant.
AMBIGUOUS = ("biased array", "backwards", "array in a record", "ring")
# These store a byte at an index that has no limit, and it may be part of the lower layer's pointer.
AMBIGUOUS += ("buffer beside", "sent as bytes")
# This calls a computed address, which in another linker's output may be any function's.
COMPUTED = ("tagged",)
# With `printf`, this may seem to call a computed address.
MIXED_UP = ("closures",)
# In these, neither an index's range nor a call's type is sure to keep the layers apart.
UNPROVEN = (
    "scheduler",
    "observers",
    "pool of work items",
    "pin interrupts",
    "message queue",
)


@pytest.mark.parametrize(("seed", "way"), list(enumerate(WAYS)))
def test_each_way_of_keeping_a_callback(seed, way):
    """The callbacks of the upper layer call the lower one, which a guess takes for recursion."""
    program, _ = build_callbacks(TARGETS[seed % 3], seed, ["variable", way], "-g")
    measured, bound, missed = check_calls(program)
    assert not missed
    if bound is not None or way not in (*AMBIGUOUS, *COMPUTED):
        assert measured <= bound <= 1.1 * measured


@pytest.mark.parametrize("seed", range(1000, 1009))
def test_random_program(seed):
    program, description = build_callbacks(TARGETS[seed % 3], seed)
    measured, bound, missed = check_calls(program)
    assert not missed, description
    assert bound is None or measured <= bound, description


@pytest.mark.parametrize(
    ("number", "name"), [one for one in enumerate(APPLICATIONS) if one[1] not in MIXED_UP]
)
def test_application_that_also_prints(number, name):
    program = build_application(name, list(CORES)[number % len(CORES)], "-Os", "-DPRINT")
    measured = measured_depth(program)
    bound = measure_stack(program, entries=["start"])["start"].bytes
    if bound is not None or name not in UNPROVEN:
        assert measured <= bound <= 1.1 * measured


@pytest.mark.parametrize(
    ("name", "target", "compiler", "level"),
    [
        ("assigned with a name", "riscv32", "gcc", "-O2"),
        ("copied as words", "thumb2", "gcc", "-Os"),
        ("copied but for its head", "thumb1", "gcc", "-O1"),
        ("decoded but for its head", "thumb2", "clang", "-Os"),
        ("member chosen by its offset", "thumb2", "clang", "-O2"),
        ("every other element", "thumb2", "gcc", "-O2"),
        ("two banks filled in one line", "riscv32", "gcc", "-O2"),
        ("two banks read in one line", "thumb1", "gcc", "-O2"),
        ("two tables filled in one line", "thumb2", "gcc", "-O2"),
        ("filled by an index and read by name", "thumb2", "gcc", "-O2"),
        ("negative index", "thumb2", "gcc", "-O2"),
        ("walked backwards", "thumb2", "gcc", "-Os"),
    ],
)
def test_index_that_leaves_the_array_that_it_starts_from(name, target, compiler, level):
    program = build_overrun(name, target, compiler, level)
    assert 1400 < measured_depth(program) <= measure_stack(program)["start"].bytes


def test_any_function_counts_if_there_are_too_many_doubts_to_follow(monkeypatch):
    follow = calls.CallTargets.follow_pieces

    def run_out(found):
        found.solver.add(found.solver.stored_anywhere, members.UNKNOWN)
        follow(found)

    monkeypatch.setattr(calls.CallTargets, "follow_pieces", run_out)
    program = build_overrun("every other element", "thumb2", "gcc", "-O2")
    assert 1400 < measured_depth(program) <= measure_stack(program)["start"].bytes


def test_bytes_of_a_pointer_are_followed_without_dwarf():
    program, _ = build_callbacks("thumb1", 0, ["variable", "sent as bytes"])
    run("arm-none-eabi-strip", "--strip-debug", program)
    measured, bound, missed = check_calls(program)
    assert not missed
    assert bound is None or measured <= bound


def test_image_above_two_gibibytes():
    source = f"""{PRELUDE}
    static int big(int x) {{ volatile char pad[900]; touch(pad); return x; }}
    Function table[2];
    void start(void) {{ table[zero] = big; table[zero](0); finish(); }}"""
    program = build("riscv32", source, "-O2", "-g", link=["-Ttext=0x80000000"])
    assert 900 < measured_depth(program) == measure_stack(program).total


def test_pointer_to_a_member_of_a_second_base(monkeypatch):
    source = """
    class Pad { public: void (*first)() = nullptr; int count = 0; };
    class Bell { public: void (*ring)() = nullptr; void go() { USE(500); ring(); sink = 0; } };
    class Door : public Pad, public Bell {};
    static Door door; void (Door::*action)() = &Door::go;
    static void loud() { USE(900); }
    static void quiet() { sink = 0; }
    KEEP void act(Door *d) { (d->*action)(); sink = 0; }
    static void run(void) { door.first = quiet; door.ring = loud; act(&door); }"""
    monkeypatch.setitem(APPLICATIONS, "doors", source)
    program = build_application("doors", "m4", "-O2")
    assert 1400 < measured_depth(program) <= measure_stack(program)["start"].bytes


def test_guessed_virtual_call_and_the_table_of_a_base():
    for level in ("-O0", "-O2"):
        program = build_application("interfaces", "m4", level)
        assert measured_depth(program) == measure_stack(program).total


@pytest.mark.parametrize("target", TARGETS)
def test_objects_that_escape_leave_the_others_apart(target, monkeypatch):
    """Each set that has two places gives up, but the lower layer's variable is in none."""
    monkeypatch.setattr(solver, "MOST_IN_SET", 1)
    monkeypatch.setattr(solver, "PRECISE_SHARE", 1 << 30)
    program, _ = build_callbacks(target, 0, ["variable", "list"])
    analysis = Analysis(Executable(Image(program.read_bytes())), Plan(), [])
    answered = analysis.pointers.flow.answers.values()
    assert {one and len(one.functions) for one in answered} == {None, 3}
    assert not check_calls(program)[2]


def test_a_fact_is_asked_for_once_and_with_its_line():
    source = f"""{PRELUDE}
    Function volatile other = (Function)touch;
    KEEP int aside(int n) {{ return n + 1; }}
#line 70
    KEEP int again(int n) {{ return hook(n) + hook(n + 1); }}
    KEEP int step(int n) {{ return other(n) + again(n) + 1; }}
    void start(void) {{ hook = zero ? step : aside; sink = again(1); finish(); }}"""
    entry = measure_stack(build("riscv32", source, "-O1", "-g"))["start"]
    [reason] = entry.reasons
    assert reason == "again calls through a pointer that may lead back to it (program.c:70)"


def test_virtual_calls_and_a_std_function():
    source = """
    #include <functional>
    #define BURN(n) volatile char pad[n]; pad[sink] = 1
    volatile int sink;
    struct Port { virtual void put() { sink = 0; } } quiet, *volatile port = &quiet;
    struct Uart : Port { void put() override { BURN(300); } };
    struct Job { virtual void run() { sink = 0; } } idle, *volatile job = &idle;
    struct Log : Job { void run() override { BURN(200); port->put(); sink = 0; } };
    [[gnu::noinline]] void apply(const std::function<void()> &f) { f(); sink = 0; }
    void std::__throw_bad_function_call() { for (;;) {} }
    extern "C" [[gnu::noinline]] void finish() { for (;;) sink = 0; }
    extern "C" void start() {
      static Uart uart; static Log log;
      port = &uart, job = &log;
      apply([was = sink] { BURN(400); job->run(); sink = was; });
      finish();
    }
    extern char stack_top[];
    [[gnu::section(".vectors"), gnu::used]] void *const vectors[] = {stack_top, (void *)start};
    """
    Path("a.cpp").write_text(source)
    flags = ["a.cpp", "-fno-exceptions", "-fno-rtti", *LIBRARIES["newlib"]]
    program = build_firmware("", *flags)
    assert 900 < measured_depth(program) == measure_stack(program)["start"].bytes


@pytest.mark.parametrize(
    ("body", "compiler", "level"),
    [
        ("for (Function *p = list + 3; p != list + zero;) sink = (*--p)(0);", "gcc", "-Os"),
        ("__atomic_exchange_n(&second, list[zero], 0); first = second; second(0);", "clang", "-Oz"),
    ],
)
def test_addresses_that_are_reached_from_another(body, compiler, level):
    source = f"""{PRELUDE}
    static int big(int x) {{ volatile char pad[300]; touch(pad); return x; }}
    static int small(int x) {{ return x; }}
    Function volatile first, second;
    Function list[] = {{big, small, small}};
    void start(void) {{ {body} finish(); }}"""
    program = build("thumb2", source, level, "-fpie", compiler=compiler, lld=compiler == "clang")
    measured, bound, missed = check_calls(program)
    assert not missed
    assert 300 < measured <= bound


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("biased", ["folded[i] = big; table[zero](0)", "folded[i](0)"])
def test_biased_base_that_is_the_start_of_another_array(target, biased):
    """`folded[i]` is what a compiler may make of `table[i - 2]`."""
    source = f"""{PRELUDE}
    static int big(int x) {{ volatile char pad[300]; touch(pad); return x; }}
    static int small(int x) {{ return x; }}
    extern Function volatile before[2], table[2], folded[] __asm("table-8");
    __asm(".data; .balign 4; .globl before, table; .type before, %object; .type table, %object;"
          "before: .space 8; .size before, 8; table: .space 8; .size table, 8; .text");
    KEEP void run(int i) {{ {biased}; sink = 0; }}
    void start(void) {{
      before[zero] = small; table[0] = {"small" if "big" in biased else "big"};
      run(zero + 2); finish();
    }}"""
    measured, bound, missed = check_calls(build(target, source, "-O2"))
    assert not missed
    assert 300 < measured <= bound


@pytest.mark.parametrize("flags", [[], ["-g"]])
def test_array_that_is_indexed_from_its_own_start_and_from_another(flags):
    source = f"""{PRELUDE}
    static int big(int x) {{ volatile char pad[900]; touch(pad); return x; }}
    static int small(int x) {{ return x; }}
    extern Function volatile before[2], table[2], folded[] __asm("table-8");
    __asm(".data; .balign 4; .globl before, table; .type before, %object; .type table, %object;"
          "before: .space 8; .size before, 8; table: .space 8; .size table, 8; .text");
    KEEP void run(int i) {{ volatile char pad[500]; touch(pad); table[i](0); sink = 0; }}
    void start(void) {{
      before[zero] = small; table[zero] = small; folded[zero + 2] = big;
      before[zero](0); run(zero); finish();
    }}"""
    program = build("thumb2", source, "-O2", *flags)
    assert 1400 < measured_depth(program) <= measure_stack(program).total


def test_biased_base_that_is_far_from_its_array():
    source = f"""{PRELUDE}
    static int big(int x) {{ volatile char pad[900]; touch(pad); return x; }}
    static int small(int x) {{ return x; }}
    Function volatile table[2];
    extern Function volatile folded[] __asm("table-0x4000");
    KEEP void run(int i) {{ volatile char pad[500]; touch(pad); table[i](0); sink = 0; }}
    void start(void) {{ table[zero] = small; folded[zero + 0x1000] = big; run(zero); finish(); }}"""
    program = build("thumb2", source, "-O2", "-g", link=["-Tdata=0x20000000"])
    assert 1400 < measured_depth(program) <= measure_stack(program)["start"].bytes


@pytest.mark.parametrize(("offset", "counts"), [(4, False), (0, True)])
def test_unused_operation_counts_only_if_its_table_may_be_vectors(offset, counts):
    source = f"""{PRELUDE}
    int big(int x) {{ volatile char pad[900]; touch(pad); return x; }}
    int small(int x) {{ return x; }}
    extern const struct Driver ops, *volatile current;
    __asm(".section .rodata; .balign 128; .space 128 + {offset}; .globl ops; .type ops, %object;"
          "ops: .dc.a small, big; .size ops, . - ops; .text");
    const struct Driver *volatile current = &ops;
    void start(void) {{ current->open(0); finish(); }}"""
    assert (measure_stack(build("riscv32", source, "-O2")).total > 900) == counts


def test_a_list_that_leaves_out_a_callback_of_another_list():
    """The union mixes the callbacks with a pointer to data, and the one left out leads back."""
    source = f"""{PRELUDE}
    #define USE(n) volatile char pad[n]; touch(pad)
    volatile union {{ Function call; char *text; }} inbox;
    char text[8];
    KEEP void deliver(void) {{ USE(400); inbox.call(0); sink = 0; }}
    int blink(int x) {{ USE(300); return x; }}
    int flush(int x) {{ USE(500); inbox.call = blink; deliver(); return x; }}
    KEEP void expire(void) {{ hook(0); sink = 0; }}
    void start(void) {{
      inbox.text = text; hook = flush; expire(); inbox.call = flush; deliver(); finish();
    }}"""
    program = build("thumb2", source, "-O2")
    plan = {"stack": {"calls": {"deliver": ["blink"], "expire": ["flush"]}}}
    assert 1600 < measured_depth(program) <= measure_stack(program, plan=plan).total


def test_hook_of_a_stream_that_is_also_lent_to_qsort():
    """The program has no call through a pointer of its own, and `qsort` explains the hook."""
    on_newlib("""static int put(struct _reent *r, void *c, const char *p, int n)
        { USE(3000); return n; }
        void qsort(void *, size_t, size_t, void *);
        KEEP void say(void) { USE(3000); printf("%d", zero); zero = 0; }
        void reset(void) { qsort(0, zero, 1, put); stdout->_write = put; say(); }""")
    assert measure_stack("out").total > 6000


HOOK = """static int put(struct _reent *r, void *c, const char *p, int n) { USE(3000); return n; }
    void qsort(void *, size_t, size_t, void *);
    KEEP void say(void) { USE(3000); printf("%d", zero); zero = 0; }"""


def test_hook_that_is_lent_to_qsort_and_returned():
    on_newlib(f"""{HOOK} KEEP void *sorted(void) {{ qsort(0, zero, 1, put); return put; }}
        void reset(void) {{ stdout->_write = sorted(); say(); }}""")
    assert measure_stack("out").total > 6000


def test_hook_counts_when_the_flow_gives_up(monkeypatch):
    on_newlib(f"{HOOK} void reset(void) {{ qsort(0, zero, 1, put); stdout->_write = put; say(); }}")
    monkeypatch.setattr(answers, "BUDGET", -(1 << 30))
    assert measure_stack("out").total > 6000
    on_newlib(f"""{HOOK} void *volatile kept;
        void reset(void) {{ qsort(0, zero, 1, kept = put); say(); }}""")
    assert measure_stack("out").total < 6000


@pytest.mark.parametrize("target", [*TARGETS, "x86-64"])
def test_biased_base_that_is_the_start_of_another_constant_table(target):
    size = 16 if target == "x86-64" else 8
    source = f"""{PRELUDE}
    int big(int x) {{ volatile char pad[900]; touch(pad); return x; }}
    int small(int x) {{ return x; }}
    extern const Function before[2], table[2], folded[] __asm("table-{size}");
    __asm(".section .rodata; .balign 8; .globl before, table;"
          ".type before, %object; before: .dc.a small, small; .size before, . - before;"
          ".type table, %object; table: .dc.a big, small; .size table, . - table; .text");
    KEEP void run(long i) {{ volatile char pad[500]; touch(pad); folded[i](0); sink = 0; }}
    void start(void) {{ before[zero](0); table[zero](0); run(zero + 2); finish(); }}"""
    program = build(target, source, "-O2", "-fno-pie")
    assert 1400 < measured_depth(program) <= measure_stack(program).total


def test_exceptions_need_no_facts():
    source = """
    #define BURN(n) volatile char pad[n]; pad[sink] = 1
    volatile int sink;
    struct Guard { ~Guard() { BURN(100); } };
    struct Error { virtual void show() { sink = 0; } } mild, *volatile last = &mild;
    struct Grave : Error { void show() override { BURN(3000); } };
    [[gnu::noipa]] void report(Error &error) { BURN(500); error.show(); sink = 0; }
    [[gnu::noipa]] void fail() { BURN(200); if (!sink) throw Grave(); }
    [[gnu::noipa]] void guarded() { Guard guard; fail(); }
    extern "C" [[gnu::noinline]] void finish() { for (;;) sink = 0; }
    extern "C" void start() {
      report(*last);
      try { guarded(); } catch (Error &error) { report(error); }
      finish();
    }
    extern char stack_top[];
    [[gnu::section(".vectors"), gnu::used]] void *const vectors[64] = {stack_top, (void *)start};
    """
    Path("a.cpp").write_text(source)
    program = build_firmware("", "a.cpp", "-lstdc++", *LIBRARIES["newlib"])
    assert 3500 < measured_depth(program) == measure_stack(program)["start"].bytes
