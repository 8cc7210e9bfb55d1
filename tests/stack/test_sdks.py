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
API void runtime_run_initializers(void) { sd_table[2] = rom_func_lookup(1); }
API static void _etoa(void);
API static void _ftoa(void) { if (sink) _etoa(); sink = 0; }
API static void _etoa(void) { if (sink) _ftoa(); sink = 0; }
API void print(void) { _ftoa(); }
void (*volatile driver)(void);
API void stdio_flush(void) { driver(); sink = 0; }
"""
MAIN = """
void dmul(void), dsin(void), print(void), *rom_func_lookup(int), (*volatile hook)(void);
static void nothing(void) {}
static void write(void) { void stdio_flush(void); stdio_flush(); hook = 0; }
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


def test_a_driver_may_print_once():
    body = "extern void (*volatile driver)(void), stdio_flush(void); driver = write; stdio_flush()"
    start = measure_stack(program(body))["start"]
    assert [step.name for step in start.chain].count("write") == 2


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
        ("hook = rom_func_lookup(2)", {}, "rom_func_lookup has a call to an unknown address"),
        ("hook = (void *)main; hook()", {}, "main calls through a pointer"),
        ("", {"start_up": START_UP.replace("hold_non", "hold")}, "an unknown write"),
    ],
)
def test_the_facts_are_only_about_the_sdks_own_code(body, options, reason):
    start = measure_stack(program(body, **options))["start"]
    assert start.bytes is None and any(reason in text for text in start.reasons)


TRUSTED_FIRMWARE = f"""{PRELUDE}
KEEP void plat_panic_handler(void) {{ sink = 1; }}
KEEP void asm_print_hex(void) {{ sink = 2; }}
KEEP void zeromem(void) {{ sink = 3; }}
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
