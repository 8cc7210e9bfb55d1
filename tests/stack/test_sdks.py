"""The facts for SDKs. These programs have only as much of one as the analysis reads."""

from pathlib import Path

import pytest
from support import run

from fitlink import measure_stack
from stack.emulator import measured_depth
from stack.firmware import build_firmware
from stack.programs import PRELUDE, TARGETS, build

START_UP = """
.syntax unified
.section .vectors, "a"
.word stack_top, start
.text
.global start, dmul, dsin, push_r8_r11
_enter_vtable_in_r0: ldmia r0!, {r1, r2}; msr msp, r1; bx r2
.thumb_func
start: cmp r0, #0; beq 1f
hold_non_core0_in_bootrom: movs r0, #0; b _enter_vtable_in_r0
1: bl runtime_run_initializers; ldr r1, =main; blx r1; b 1b
.ltorg
.thumb_func
dmul: push {r3, r4}; ldr r3, =sd_table; ldr r3, [r3, #8]; str r3, [sp, #4]; pop {r3, pc}
.ltorg
.thumb_func
push_r8_r11: push {r4-r7}; bx lr
.thumb_func
pop_r8_r11: pop {r4-r7}; bx lr
.thumb_func
dsin: push {r4, lr}; bl push_r8_r11; bl dmul; bl pop_r8_r11; pop {r4, pc}
"""
RUNTIME = """
#define API __attribute__((noipa))
void *sd_table[8];
volatile int sink;
void dmul(void);
API void *rom_func_lookup(int code) { return (*(void *(*volatile *)(int))0x50000018)(code); }
API void __aeabi_double_init(void) { sd_table[2] = rom_func_lookup(1); }
API void runtime_run_initializers(void) { __aeabi_double_init(); }
API static void _etoa(void);
API static void _ftoa(void) { if (sink) _etoa(); sink = 0; }
API static void _etoa(void) { if (sink) _ftoa(); sink = 0; }
API void print(void) { _ftoa(); }
void (**drivers)(void);
API void stdio_set_driver_enabled(void (**driver)(void)) { drivers = driver; }
API void stdio_flush(void) { (*drivers)(); sink = 0; }
API void panic(void) { stdio_flush(); sink = 0; }
"""
MAIN = """
void dmul(void), dsin(void), print(void), *rom_func_lookup(int), (*volatile hook)(void);
static void nothing(void) {}
void stdio_set_driver_enabled(void *), stdio_flush(void), panic(void);
static void fail(void) { panic(); hook = 0; }
static void echo(void) { stdio_flush(); hook = 0; }
static void (*failing[1])(void) = {fail}, (*echoing[1])(void) = {echo};
__attribute__((noipa)) static void fill(void (**driver)(void)) { *driver = echo; }
__attribute__((noipa)) void on_uart_rx(void) { if (hook) on_uart_rx(); hook = 0; }
int main(void) { volatile char page[400]; page[0] = 1; %s; return 0; }
"""


def program(body, file="printf.c", start_up=START_UP):
    Path("crt0.S").write_text('.file "crt0.S.o"\n' + start_up)
    Path(file).write_text(RUNTIME)
    return build_firmware(
        MAIN % body, "crt0.S", file, "-nostdlib", "-fdata-sections", cpu="cortex-m0plus"
    )


def test_a_jump_through_the_sdks_table_counts_the_rom():
    start = measure_stack(program("dmul()"))["start"]
    assert start.chain[-1] == ("the RP2040's ROM", 68) and start.bytes >= 400 + 68


def test_what_a_helper_leaves_on_the_stack_is_counted():
    plain, beneath = (measure_stack(program(body)).total for body in ("dmul()", "dsin()"))
    assert beneath == plain + 8 + 16


def test_the_sdks_printf_has_a_bound():
    assert measure_stack(program("print()")).total is not None


def test_with_no_driver_nothing_prints_beneath_one():
    file = program("extern void *drivers; drivers = *(void **)hook; hook = panic; stdio_flush()")
    assert measure_stack(file)["start"].bytes is not None


def test_a_driver_may_panic_once():
    start = measure_stack(program("stdio_set_driver_enabled(failing); stdio_flush()"))["start"]
    assert [step.name for step in start.chain].count("fail") == 2


@pytest.mark.parametrize(
    "body",
    [
        "stdio_set_driver_enabled(echoing)",
        "*failing = echo; stdio_set_driver_enabled(failing)",
        "fill(failing); stdio_set_driver_enabled(failing)",
        "void *local = echo; stdio_set_driver_enabled(&local)",
    ],
)
def test_a_driver_that_prints_has_no_bound(body):
    assert measure_stack(program(f"{body}; stdio_flush()"))["start"].bytes is None


def test_only_assembly_calls_the_rom_through_a_table_of_that_name():
    own = "extern void (*volatile sd_table[])(void); sd_table[page[0]] = nothing; sd_table[0]()"
    report = measure_stack(program(own))
    assert not any("main calls only" in text for text in report["start"].assumptions)


def test_the_chip_nests_only_so_many_exceptions():
    handlers = "".join(
        f".thumb_func\nirq{n}: push {{r4-r7}}; pop {{r4-r7}}; bx lr\n" for n in range(30)
    )
    vectors = ", ".join(f"irq{n}" for n in range(30))
    start_up = START_UP.replace("stack_top, start", f"stack_top, start, {vectors}") + handlers
    report = measure_stack(program("", start_up=start_up))
    assert 6 * 52 <= report.total - report["start"].bytes <= 13 * 52


def test_main_is_called_only_by_start_up_code():
    assert measure_stack(program("hook = nothing; hook()")).total is not None


@pytest.mark.parametrize(
    ("body", "options", "reason"),
    [
        ("print()", {"file": "mine.c"}, "recursion"),
        ("print()", {"file": "time.c"}, "recursion"),
        ("on_uart_rx()", {}, "recursion"),
        ("hook = rom_func_lookup(2)", {}, "rom_func_lookup has a call to an unknown address"),
        ("hook = (void *)main; hook()", {}, "main calls through a pointer"),
        ("", {"start_up": START_UP.replace("hold_non", "hold")}, "an unknown write"),
    ],
)
def test_the_facts_are_only_about_the_sdks_own_code(body, options, reason):
    start = measure_stack(program(body, **options))["start"]
    assert start.bytes is None and any(reason in text for text in start.reasons)


SYMBOLS_OF_TF_A = f"""{PRELUDE}
KEEP void plat_panic_handler(void) {{ sink = 1; }}
KEEP void asm_print_hex(void) {{ sink = 2; }}
KEEP void zeromem(void) {{ sink = 3; }}"""
TRUSTED_FIRMWARE = f"""{SYMBOLS_OF_TF_A}
KEEP static void xlat_tables_map_region(int level) {{
  volatile char page[100]; touch(page);
  if (level < 3) xlat_tables_map_region(level + 1);
  sink = 0;
}}
KEEP void set_context(void) {{ __asm volatile("%s; mov sp, %%0; msr spsel, #0" :: "r"(wide)); }}
void start(void) {{ xlat_tables_map_region(zero); if (zero) set_context(); finish(); }}"""


def trusted_firmware(before="msr spsel, #1", file="xlat_tables_core.c"):
    Path(file).write_text(TRUSTED_FIRMWARE % before)
    run(*TARGETS["aarch64"].gcc, "-O1", "-ffreestanding", "-w", "-c", file, "-o", "core.o")
    return build("aarch64", "", link=["core.o"])


def test_tf_a_maps_four_levels_and_sets_its_contexts():
    file = trusted_firmware()
    assert 400 < measured_depth(file) == measure_stack(file).total


@pytest.mark.parametrize("options", [{"before": "nop"}, {"file": "mine.c"}])
def test_other_code_beside_tf_a(options):
    assert measure_stack(trusted_firmware(**options)).total is None


STORAGE = f"""{SYMBOLS_OF_TF_A}
void (*volatile device)(void);
KEEP void io_read(void) {{ device(); sink = 0; }}
KEEP static void %(name)s(void) {{ io_read(); sink = 0; }}
void (*volatile operations[])(void) = {{%(name)s}};
void start(void) {{ device = operations[0]; io_read(); finish(); }}"""


@pytest.mark.parametrize("name", ["fip_file_read", "fip_file_inflate"])
def test_only_tf_as_own_devices_are_known_to_lie_on_others(name):
    Path("io_fip.c").write_text(STORAGE % {"name": name})
    run(*TARGETS["aarch64"].gcc, "-O1", "-ffreestanding", "-w", "-c", "io_fip.c", "-o", "fip.o")
    total = measure_stack(build("aarch64", "", link=["fip.o"])).total
    assert (total is not None) == (name == "fip_file_read")
