"""Handlers and callbacks that no name points out, and facts that are out of date."""

from pathlib import Path

import pytest
from linking import compile_, drive, ld, write

import fitlink
from stack.whole_firmware import try_firmware

PRELUDE = """
#define KEEP __attribute__((noipa))
#define USE(size) volatile char pad[size]; pad[0] = 1
#define IN(name) __attribute__((section(name), used))
#define VTOR (*(volatile unsigned *)0xE000ED08)
typedef void (*Function)(void);
extern char stack_top[];
volatile int zero;
void reset(void);
"""
SCRIPT = """
MEMORY { FLASH : ORIGIN = 0, LENGTH = 256K  RAM : ORIGIN = 0x20000000, LENGTH = 64K }
ENTRY(reset)
SECTIONS {
  .text : { KEEP(*(.first)) KEEP(*(.second)) *(.text*) *(.rodata*) } >FLASH
  .isr_table : { KEEP(*(.isr_table)) } >FLASH
  .data : { *(.data*) } >RAM AT>FLASH
  .bss (NOLOAD) : { *(.bss* .sbss*) end = .; } >RAM
  .stack (NOLOAD) : ALIGN(16) { . += __stack_needed; stack_top = .; } >RAM
}
"""
BOOT = 'IN(".first") void *const boot[20] = {stack_top, reset, %s};'
M3 = ["-mcpu=cortex-m3", "-O2", "-w", "-ffunction-sections"]
HANDLER = 1000 + 36


def needed(source, vectors="", *args, **facts):
    compile_("a.c", PRELUDE + source + BOOT % vectors, *M3, compiler="arm-none-eabi-gcc")
    return reserved_for("a.o", *args, **facts)


def reserved_for(file, *args, **facts):
    plan = {"stack": facts} if facts else None
    linked = fitlink.link([file], script=SCRIPT.encode(), args=args, plan=plan)
    Path("out").write_bytes(linked.image)
    return linked.sections[".stack"].size


@pytest.mark.parametrize("seed", [*range(10), 33, 117, 1478])
def test_random_firmware(seed):
    outcome = try_firmware(seed)
    assert outcome.used <= outcome.reserved
    assert outcome.used <= outcome.scanned


UART = "void uart(void) { USE(1000); }"
# A call that no analysis can trace, so that a guess reaches every function.
GUESS = "KEEP void guess(void) { ((Function)(zero ^ zero << 1))(); zero = 0; }"
ONE_HANDLER = {
    "second array": 'IN(".second") const Function chip[] = {0, uart}; void reset(void) {}',
    "table in RAM": "Function volatile moved[32];"
    "void reset(void) { VTOR = (unsigned)moved; moved[16] = uart; }",
    "table that VTOR gives": "KEEP void set(int n, Function f) { ((Function *)VTOR)[n] = f; }"
    "void reset(void) { set(16, uart); }",
    "second constant table": "const Function other[20] = {[17] = uart};"
    "void reset(void) { VTOR = (unsigned)other; }",
    "RAM shown at address 0": "void reset(void) { ((Function volatile *)0x20000000)[17] = uart; }",
    "kept with a tag": "char *volatile tagged = (char *)uart + 2; void reset(void) {}",
    "stored with a tag": "void reset(void) { zero = (int)uart + 2; }",
    "handed to a boot loader": "void reset(void) { *(Function volatile *)0x40001234 = uart; }",
}


@pytest.mark.parametrize("case", ONE_HANDLER)
def test_handler_outside_the_first_array(case):
    assert HANDLER <= needed(UART + ONE_HANDLER[case]) < HANDLER + 32


def test_report_says_why_a_function_counts():
    needed(UART + ONE_HANDLER["table in RAM"])
    report = fitlink.measure_stack("out")
    assert "the program can change its vectors" in report["uart"].suspected
    assert "counts uart as a handler" in ld("a.o", "-T", write("a.ld", SCRIPT)).stderr


def test_guess_does_not_explain_an_installed_handler():
    source = "Function volatile moved[32];"
    source += "void reset(void) { VTOR = (unsigned)moved; moved[16] = uart; guess(); }"
    assert needed(UART + GUESS + source) >= 1000 + HANDLER


def test_pointing_vtor_at_the_first_table_installs_nothing():
    source = """extern void *const boot[20]; Function volatile hook;
        void reset(void) { VTOR = (unsigned)boot; hook = uart; hook(); }"""
    assert 1000 <= needed(UART + source) < HANDLER


def test_vectors_of_a_boot_loader_install_nothing():
    source = "Function volatile hook; void reset(void) { hook = uart; hook(); VTOR = 0x8000; }"
    assert 1000 <= needed(UART + source) < HANDLER


def test_callback_that_is_also_installed_twice():
    source = """KEEP void set(int n, Function f) { ((Function *)VTOR)[n] = f; }
        void idle(void) {} const Function table[] = {uart, idle};
        void reset(void) { set(16, uart); set(17, uart); table[zero](); }"""
    assert needed(UART + source) >= 1000 + 2 * HANDLER


SETTERS = """Function volatile moved[32];
    KEEP void set(int n, Function f) { ((Function *)VTOR)[n] = f; }
    KEEP void fill(Function volatile *to, Function f) { for (int i = 16; i < zero; i++) to[i] = f; }
    KEEP void set_uart(int n) { set(n, uart); }"""


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize(
    ("code", "count"),
    [
        ("for (int i = 16; i < 32; i++) moved[i] = uart;", 30),
        ("for (int i = 16; i < zero; i++) set(i, uart);", 30),
        ("for (int i = 16; i < zero; i++) set_uart(i);", 30),
        ("fill(moved, uart);", 30),
        ("set_uart(16); set_uart(17); set_uart(18);", 3),
        ("Function volatile *to = (void *)VTOR; to[16] = uart; to[17] = uart;", 2),
        ("for (;;) moved[16] = uart;", 1),
    ],
)
def test_one_place_installs_a_handler_in_several_vectors(code, count, level):
    source = UART + SETTERS + "void reset(void) { VTOR = (unsigned)moved; %s }" + BOOT % ""
    compile_("a.c", PRELUDE + source % code, *M3, level, compiler="arm-none-eabi-gcc")
    assert reserved_for("a.o", "--gc-sections") // HANDLER == count
    assert reserved_for("a.o", "--gc-sections", priorities={"uart": 1}) // HANDLER == 1


SOURCES = """void idle(void) {} const Function table[] = {uart, idle};
    Function volatile kept = uart, later; void (*volatile installer)(int, Function) = set;
    extern void *const boot[20];"""


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize(
    ("code", "count"),
    [
        ("set(16, table[zero]); set(17, table[zero]); set(18, table[zero]);", 3),
        ("Function f = kept; moved[16] = f; moved[17] = f;", 2),
        ("later = uart; set(16, later); set(17, later);", 2),
        ("for (int i = 16; i < 32; i++) moved[i] = table[i & 1];", 30),
        ("for (int i = 16; i < zero; i++) set(i, kept);", 30),
        ("fill(moved, table[zero]);", 30),
        ("for (int i = 16; i < zero; i++) installer(i, uart);", 30),
        ("for (int n = 0; n < zero; n++) for (int i = 0; i < zero; i++) set(9*n+i, table[i]);", 30),
        ("set(16, table[zero]);", 1),
        ("for (int i = 0; i < 20; i++) moved[i] = boot[i]; set(16, uart);", 1),
    ],
)
def test_handler_that_is_read_fills_several_vectors(code, count, level):
    source = UART + SETTERS + SOURCES + "void reset(void) { VTOR = (unsigned)moved; %s }"
    flags = [*M3, level, "-fdata-sections"]
    compile_("a.c", PRELUDE + source % code + BOOT % "", *flags, compiler="arm-none-eabi-gcc")
    assert reserved_for("a.o", "--gc-sections") // HANDLER in (count, count + (count > 1))
    assert reserved_for("a.o", "--gc-sections", priorities={"uart": 1}) < 3 * HANDLER


def test_loop_through_a_table_of_handlers_installs_each_once():
    source = """void idle(void) {} struct { int n; Function f; } rows[9] = {{16, uart}, {17, idle}};
        void reset(void) { for (int i = 0; i < zero; i++) set(rows[i].n, rows[i].f); }"""
    assert needed(UART + SETTERS + source, "", "--gc-sections") // HANDLER == 1


def test_plan_says_that_a_function_never_runs():
    assert needed(UART + ONE_HANDLER["handed to a boot loader"], calls={"<never>": ["uart"]}) < 32


def test_table_of_arguments_and_functions_is_not_the_vectors():
    source = """int port; void serve(void *port) {}
        IN(".isr_table") const struct { void *p; void (*f)(void *); } rows[] = {{&port, serve}};
        void reset(void) { USE(1000); }"""
    assert needed(source) >= 1000
    assert fitlink.measure_stack("out")["reset"].kind == "start"


@pytest.mark.parametrize("const", ["", "const"])
@pytest.mark.parametrize("call", ["rows[zero].f(0)", "zero = (int)rows"])
def test_data_that_looks_like_vectors_hides_nothing(const, call):
    source = f"""int port; void serve(void *port) {{ USE(400); }} void idle(void *port) {{}}
        __attribute__((aligned(128))) {const} struct {{ void *p; void (*f)(void *); }}
        rows[] = {{{{&port, serve}}, {{&port, idle}}}};
        void reset(void) {{ USE(1000); {call}; zero = 0; }}"""
    compile_("a.c", PRELUDE + source, *M3, compiler="arm-none-eabi-gcc")
    assert reserved_for("a.o") >= 1400
    assert fitlink.measure_stack("out").room is None
    assert fitlink.measure_stack("out")["reset"].kind == "start"


def test_boot_header_is_not_the_vectors():
    source = """char buffer[64]; void fault(void) { for (;;); }
        IN(".first") void *const header[32] = {buffer + 8, reset};
        IN(".second") void *const table[16] = {stack_top, reset, fault, fault};
        void reset(void) { USE(1000); }"""
    compile_("a.c", PRELUDE + source, *M3, compiler="arm-none-eabi-gcc")
    assert 1000 < reserved_for("a.o") <= fitlink.measure_stack("out").room


TWINS = """KEEP void serve(void) { USE(1000); }
    void one(void) { serve(); } void two(void) { serve(); } void reset(void) {}"""


@pytest.mark.parametrize(
    ("vectors", "priorities", "count"),
    [
        ("[16] = one, two", {}, 2),
        ("[16] = one, two", {"one": 1, "two": 1}, 1),
        ("[16] = one, two", {"one": 1, "two": 2}, 2),
        ("[16] = one, two", {"one": 1}, 2),
        ("[16] = one, one, one", {}, 3),
        ("[16] = one, one, one", {"<vector 16>": 1, "<vector 17>": 1}, 2),
        ("one, [16] = two", {"*": 0}, 2),  # NMI has a priority of its own.
    ],
)
def test_folded_and_shared_handlers_nest_by_vector(vectors, priorities, count):
    size = needed(TWINS, vectors, "--icf=all", priorities=priorities)
    assert size // HANDLER == count


def test_loop_for_unused_vectors_counts_once():
    assert needed("void stop(void) { for (;;) {} } void reset(void) {}", "[2 ... 19] = stop") < 64


def test_relocations_tell_a_number_from_an_address():
    source = UART + "const int numbers[] = {%d}; void reset(void) { zero = numbers[zero]; }"
    needed(source % 1)
    address = fitlink.link(["a.o"], script=SCRIPT.encode()).symbols["uart"].address | 1
    assert needed(source % address) < 32
    assert fitlink.measure_stack("out").total >= HANDLER


def test_frame_that_the_code_contradicts():
    with pytest.raises(fitlink.LinkError, match="said to use 900 bytes, and its code uses at"):
        needed(UART + "void reset(void) {}", "uart", frames={"uart": 900})


def test_callback_that_a_fact_leaves_out_counts_on_each_level():
    source = """Function volatile hook; void old(void) {}
        KEEP void run(void) { ((Function)((int)hook ^ zero))(); zero = 0; }
        void tick(void) { run(); } void reset(void) { hook = old; hook = uart; run(); }"""
    assert needed(UART + source, "[15] = tick", calls={"run": ["old"]}) >= 2000


TWO_HOOKS = """Function volatile hook, other; void old(void) {} KEEP void gone(void) { zero = 1; }
    KEEP void run(void) { USE(500); hook(); zero = 0; }
    void reset(void) { other = uart; other(); hook = old; hook = uart; run(); gone(); }"""


def test_callback_that_a_fact_leaves_out_and_another_call_explains():
    assert needed(UART + TWO_HOOKS, calls={"run": ["old"]}) >= 1500
    assert needed(UART + TWO_HOOKS, calls={"run": ["old"]}, recursion={"run > uart": 0}) < 1100


def test_list_of_callees_that_the_code_contradicts():
    with pytest.raises(fitlink.LinkError, match="no code takes the address of gone"):
        needed(UART + TWO_HOOKS, calls={"run": ["gone"]})


ON_NEWLIB = {
    "hook of a stream": """static int put(struct _reent *r, void *c, const char *p, int n)
        { USE(3000); return n; }
        void reset(void) { stdout->_write = put; printf("%d", zero); }""",
    "hook that is a callback": """static int put(struct _reent *r, void *c, const char *p, int n)
        { USE(3000); return n; }
        Function volatile hook; KEEP void say(void) { USE(3000); printf("%d", zero); zero = 0; }
        void reset(void) { hook = (Function)put; hook(); stdout->_write = put; say(); }""",
    "function with a name of the library's": """void alarm(void) { USE(3000); }
        Function volatile hook; static KEEP void raise(void) { hook(); zero = 0; }
        void reset(void) { char text[9]; snprintf(text, 9, "%d", zero); hook = alarm; raise(); }""",
}


def on_newlib(source, **options):
    write("a.c", "#include <stdio.h>\n" + PRELUDE + source + BOOT % "")
    flags = [*M3, "--specs=nano.specs", "--specs=nosys.specs", "-nostartfiles", "-Wl,--gc-sections"]
    return drive(
        *flags, "a.c", "-T", write("a.ld", SCRIPT), compiler="arm-none-eabi-gcc", **options
    )


@pytest.mark.parametrize("case", ON_NEWLIB)
def test_library_facts_hide_no_callback(case):
    said, least = on_newlib(ON_NEWLIB[case]).stderr, 3000 * ON_NEWLIB[case].count("USE(3000)")
    assert int(said.partition("the stack needs ")[2].split()[0]) > least
    assert fitlink.measure_stack("out").total > least


def test_limit_on_qsort_is_not_for_the_programs_own():
    source = """KEEP int qsort(int n) { USE(8); return n ? qsort(n - 1) + pad[0] : 0; }
        void reset(void) { qsort(zero); }"""
    assert "recursion: qsort > qsort" in on_newlib(source, status=1).stderr


@pytest.mark.parametrize(
    ("instruction", "value", "nests"),
    [
        ("csrsi mstatus, 8", "0", True),
        ("csrs mstatus, %0", "8", True),
        ("csrs mstatus, %0", "zero", True),
        ("csrw mstatus, %0", "status | 8", True),
        ("csrw mstatus, %0", "status", False),
        ("csrs mstatus, %0", "status & 8", False),
        ("csrs mstatus, %0", "0x6000", False),
        ("csrci mstatus, 8", "0", False),
    ],
)
def test_trap_that_enables_interrupts_needs_a_depth(instruction, value, nests):
    source = f"""void reset(void) {{}}
        __attribute__((interrupt)) void trap(void) {{ USE(1000); unsigned status;
          __asm volatile("csrr %0, mstatus" : "=r"(status));
          __asm volatile("{instruction}" : : "r"({value})); }}"""
    flags = ["-march=rv32imac_zicsr", "-mabi=ilp32", "-O2"]
    compile_("a.c", PRELUDE + source, *flags, compiler="riscv64-unknown-elf-gcc")
    if nests:
        with pytest.raises(fitlink.LinkError, match=r"may interrupt itself(.|\n)*trap = COUNT"):
            reserved_for("a.o")
    assert reserved_for("a.o", recursion={"trap": 3}) // 1000 == (3 if nests else 1)


@pytest.mark.parametrize(("gap", "fits"), [(0, False), (512, False), (1024, True)])
def test_buffer_below_a_stack_that_the_script_placed(gap, fits):
    source = "extern volatile int samples[]; void reset(void) { USE(600); *samples = 1; }"
    compile_("a.c", PRELUDE + source + BOOT % "", *M3, compiler="arm-none-eabi-gcc")
    script = SCRIPT.replace(". += __stack_needed; stack_top = .;", "") + "stack_top = 0x20010000;"
    buffer = {"size": 1024, "address": 0x2001_0000 - gap - 1024}
    plan = {
        "memory": {"ram": {"origin": 0x2000_0000, "size": "64K"}},
        "buffer": {"samples": buffer},
    }
    if fits:
        linked = fitlink.link(["a.o"], script=script.encode(), plan=plan)
        assert fitlink.measure_stack(linked.image).room == gap
    else:
        with pytest.raises(fitlink.LinkError, match="samples lies where the stack will be"):
            fitlink.link(["a.o"], script=script.encode(), plan=plan)
