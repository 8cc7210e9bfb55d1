"""Arm state, and the stack of each mode on the A and R profiles."""

from pathlib import Path

import pytest
import unicorn as uc
from elftools.elf.elffile import ELFFile
from support import run
from unicorn import arm_const

from fitlink import link, measure_stack
from stack.callbacks import build_callbacks, check_calls
from stack.emulator import measured_depth
from stack.firmware import LIBRARIES, PRINTING, build_firmware

PRELUDE = r""".syntax unified; .cpu cortex-a7; .fpu neon-vfpv4
    .macro fn name, state=arm; .\state; .balign 4; .global \name; .type \name, %function
    \name:; .endm
"""
DEEP = """fn deep; sub sp, #256; add sp, #256; bx lr
    fn thumb_deep, thumb; sub sp, #128; add sp, #128; bx lr
    fn finish; b .
    fn start; mov r0, #1; bl tested; b finish
    fn tested; """
CASES = {
    "calls": "push {r4, lr}; blx thumb_deep; bl deep; pop {r4, pc}",
    "old call": "push {r4, lr}; ldr r3, =deep; mov lr, pc; bx r3; pop {r4, pc}",
    "own link": "mov r3, lr; adr lr, 1f; b thumb_deep; 1: mov lr, r3; b deep",
    "from Thumb": "b other; fn other, thumb; push {r4, lr}; blx deep; pop {r4, pc}",
    "bx pc": "adr r1, 1f + 1; bx r1; .thumb; 1: bx pc; nop; .arm; b deep",
    "conditional exit": "push {r4, lr}; sub sp, #8; cmp r0, #0; addeq sp, #8; popeq {r4, lr}; "
    "beq thumb_deep; bl deep; add sp, #8; pop {r4, pc}",
    "table of addresses": "push {r4, lr}; cmp r0, #1; ldrls pc, [pc, r0, lsl #2]; b 1f; "
    ".word 1f, 2f; 2: bl deep; 1: pop {r4, pc}",
    "table of branches": "cmp r0, #1; addls pc, pc, r0, lsl #2; bx lr; b thumb_deep; b deep",
    "unrolled": "push {r4, lr}; add pc, pc, r0, lsl #2; nop; nop; nop; bl deep; pop {r4, pc}",
    "APCS frame": "mov ip, sp; push {fp, ip, lr, pc}; sub fp, ip, #4; vpush {d8}; bl deep; "
    "sub sp, fp, #12; ldm sp, {fp, sp, pc}",
}


def build(source, *options):
    Path("a.s").write_text(PRELUDE + source + "\n")
    run("arm-none-eabi-as", "a.s", "-o", "a.o")
    run("arm-none-eabi-ld", "a.o", "-o", "a.elf", *options)
    return "a.elf"


@pytest.mark.parametrize("case", CASES)
def test_arm_state(case):
    program = build(DEEP + CASES[case], "-e", "start")
    assert measure_stack(program).total == measured_depth(program) >= 256


@pytest.mark.parametrize("cpu", ["arm7tdmi", "cortex-r5"])
def test_printf_needs_no_plan(cpu):
    """The first calls through stubs and veneers, and the second divides by a computed jump."""
    source = PRINTING.partition('__attribute__((section(".vectors")')[0]
    program = build_firmware(source, *LIBRARIES["nano"], cpu=cpu)
    measured = measured_depth(program)
    assert measured <= measure_stack(program)["start"].bytes <= 1.6 * measured


@pytest.mark.parametrize(("target", "way"), [("a32", "operations"), ("armv4t", "list")])
def test_callbacks_are_followed(target, way):
    measured, bound, missed = check_calls(build_callbacks(target, 0, ["variable", way])[0])
    assert (bound, missed) == (measured, set())


TOPS = {"irq": 0x9_0100, "svc": 0x9_0500, "sys": 0x9_1500, "fiq": 0x9_1540}
MODES = {"fiq": 0x11, "irq": 0x12, "svc": 0x13, "sys": 0x1F}
WAYS_TO_ENTER = {
    "cps": "cps #{mode}; ldr sp, ={top}",
    "constant": "msr cpsr_c, #{mode} | 0xC0; ldr sp, ={top}",
    "edited": "mrs r0, cpsr; bic r0, #0x1F; orr r0, #{mode}; msr cpsr, r0; ldr sp, ={top}",
}
SYSTEM = """.global table; table: b reset; b .; ldr pc, =service; b .; b .; nop; ldr pc, =irq
    push {r0, r1}; pop {r0, r1}; subs pc, lr, #4; .ltorg
    fn reset; %s; cps #0x1F; bl main
    fn main, thumb; push {r4, lr}; sub sp, #400; bl idle
    fn idle; b .
    fn work; push {r4, lr}; sub sp, #200; add sp, #200; pop {r4, pc}
    fn service; push {r0-r3}; pop {r0-r3}; movs pc, lr
    fn irq; %s
    .bss; .space 16"""
HANDLERS = {
    "own stack": "push {r0-r3, ip, lr}; bl work; pop {r0-r3, ip, lr}; subs pc, lr, #4",
    "ldm": "sub lr, #4; push {r0-r3, ip, lr}; bl work; ldm sp!, {r0-r3, ip, pc}^",
    "srs to system": "sub lr, #4; srsdb sp!, #0x1F; cps #0x1F; push {r0-r3, ip, lr}; bl work; "
    "pop {r0-r3, ip, lr}; rfeia sp!",
    "srs to supervisor": "sub lr, #4; srsdb sp!, #0x13; cps #0x13; push {r0-r3, ip, lr}; "
    "bl work; pop {r0-r3, ip, lr}; rfeia sp!",
}


def system(handler, way="cps"):
    setup = "; ".join(WAYS_TO_ENTER[way].format(mode=MODES[one], top=TOPS[one]) for one in TOPS)
    return build(SYSTEM % (setup, handler), "-e", "table", "-Ttext=0", "-Tbss=0x90000")


def depths_by_mode(program):
    """Run to `idle`, and there take an IRQ, a FIQ and a call to the supervisor in turn."""
    with Path(program).open("rb") as file:
        elf = ELFFile(file)
        code = elf.get_section_by_name(".text").data()
        idle = elf.get_section_by_name(".symtab").get_symbol_by_name("idle")[0]["st_value"]
    machine, depths = uc.Uc(uc.UC_ARCH_ARM, uc.UC_MODE_ARM), dict.fromkeys(TOPS, 0)
    machine.mem_map(0, 0x10_0000)
    machine.mem_write(0, code)
    machine.reg_write(arm_const.UC_ARM_REG_CPSR, 0xD3)

    def watch(machine, *_):
        pointer = machine.reg_read(arm_const.UC_ARM_REG_SP)
        for name, mode in MODES.items():
            if machine.reg_read(arm_const.UC_ARM_REG_CPSR) & 31 == mode and pointer:
                depths[name] = max(depths[name], TOPS[name] - pointer)

    machine.hook_add(uc.UC_HOOK_CODE, watch)
    machine.emu_start(0, idle, count=1000)
    for name, vector in (("irq", 0x18), ("fiq", 0x1C), ("svc", 0x08)):
        status = machine.reg_read(arm_const.UC_ARM_REG_CPSR)
        machine.reg_write(arm_const.UC_ARM_REG_CPSR, 0xC0 | MODES[name])
        machine.reg_write(arm_const.UC_ARM_REG_SPSR, status)
        machine.reg_write(arm_const.UC_ARM_REG_LR, idle + 4 * (name != "svc"))
        machine.emu_start(vector, idle, count=1000)
    return depths


@pytest.mark.parametrize(
    ("handler", "way"),
    [*((one, "cps") for one in HANDLERS), ("ldm", "constant"), ("srs to system", "edited")],
)
def test_each_mode_has_its_own_stack(handler, way):
    program = system(HANDLERS[handler], way)
    report, depths = measure_stack(program), depths_by_mode(program)
    # That run does not nest an IRQ on the supervisor's own handler.
    depths["svc"] += 16 * ("supervisor" in handler)
    assert {name: report[f"{name}_mode"].bytes for name in TOPS} == depths
    assert [report[f"{name}_mode"].room for name in TOPS] == [240, 1024, 4096, 64]
    assert (report.total, report.room) == (depths["sys"], 4096)


@pytest.mark.parametrize("enabling", ["cpsie i", "msr cpsr_c, #0x1F"])
def test_handler_that_enables_interrupts_needs_a_fact(enabling):
    program = system(HANDLERS["srs to system"].replace("bl work", f"{enabling}; bl work"))
    assert measure_stack(program).total is None
    assert measure_stack(program, plan={"stack": {"recursion": {"irq": 3}}}).total == 408 + 3 * 240


def test_handler_in_no_vector_counts_in_every_mode():
    program = system("subs pc, lr, #4; fn stray; sub sp, #512; add sp, #512; subs pc, lr, #4")
    report = measure_stack(program)
    assert (report["irq_mode"].bytes, report["sys_mode"].bytes) == (512, 408 + 512)


def test_table_that_vbar_is_given():
    source = """fn reset; ldr r0, =moved; mcr p15, 0, r0, c12, c0, 0; b .; .ltorg
        .balign 32; moved: .rept 6; udf; .endr; push {r0-r3}; b ."""
    assert measure_stack(build(source + "; udf", "-e", "reset"))["irq_mode"].bytes == 16


def test_table_is_no_handler_for_having_its_address_taken():
    setup = "ldr r0, =table; mcr p15, 0, r0, c12, c0, 0; cps #0x1F; ldr sp, =0x91500"
    report = measure_stack(build(SYSTEM % (setup, HANDLERS["ldm"]), "-e", "reset", "-Ttext=10000"))
    assert (report["irq_mode"].bytes, report.total) == (232, 408)


def test_row_of_endless_handlers_is_not_a_table():
    source = """.global table; table: b reset; b stop; b stop + 4; b stop + 8; b stop + 12; nop
        b irq; b stop + 16
        stop: .rept 5; b .; .endr
        fn reset; b .
        fn irq; push {r0-r3}; pop {r0-r3}; subs pc, lr, #4"""
    report = measure_stack(build(source, "-e", "table", "-Ttext=0"))
    assert [entry.name for entry in report.entries if entry.kind == "start"] == ["reset"]
    assert (report["irq_mode"].bytes, report["fiq_mode"].bytes) == (16, 0)


ALIGN = "mov r2, sp; and r2, r2, #4; sub sp, sp, r2"


def test_handler_that_aligns_the_stack_and_puts_it_back():
    call = f"{ALIGN}; push {{r2, lr}}; bl work; pop {{r2, lr}}; add sp, sp, r2"
    program = system(f"push {{r0-r3, ip}}; {call}; pop {{r0-r3, ip}}; subs pc, lr, #4")
    assert measure_stack(program)["irq_mode"].bytes == depths_by_mode(program)["irq"] == 240


def test_low_bits_of_another_address_do_not_align_the_stack():
    program = system("and r2, sp, #4; push {r0, r1}; add sp, sp, r2; bl work; b .")
    assert measure_stack(program).total is None


def test_task_holds_what_the_scheduler_calls_before_it_switches():
    """FreeRTOS's ports save a task in system mode, and choose the next on the same stack."""
    own = "sub sp, #512; add sp, #512"
    save = f"{own}; srsdb sp!, #0x1F; cps #0x1F; push {{r0-r12, lr}}; str sp, [r4]; {ALIGN}"
    program = system(
        f"""{save}; bl work; ldr sp, [r4]; pop {{r0-r12, lr}}; rfeia sp!
        fn xPortStartScheduler; bx lr
        fn task; sub sp, #96; b ."""
    )
    context, kept, other_handlers = 64 + 4, 16, 16 + 8
    bound = measure_stack(program, entries=["task"])["task"].bytes
    assert bound == 96 + context + 208 + kept + other_handlers


def test_task_holds_a_handler_as_often_as_it_nests():
    handler = HANDLERS["srs to system"].replace("bl work", "cpsie i; bl work")
    program = system(handler + "; fn xPortStartScheduler; bx lr; fn task; b .")
    once, thrice = (
        measure_stack(program, entries=["task"], plan={"stack": {"recursion": {"irq": count}}})
        for count in (1, 3)
    )
    assert thrice["task"].bytes - once["task"].bytes == 2 * 240


def test_context_that_is_restored_past_a_label():
    """ThreadX's scheduler has plain labels, which could be functions."""
    source = """fn start; bl yield; b .
        fn yield; push {r4-r11, lr}; str sp, [r0]; b schedule
        fn schedule; ldr sp, [r1]; cmp r2, #0; beq solicited; ldm sp!, {r0-r12, lr, pc}^
        solicited: pop {r4-r11, lr}; bx lr"""
    report = measure_stack(build(source, "-e", "start"), entries=["schedule"])
    assert (report["start"].bytes, report["schedule"].bytes) == (36, 0)


def test_task_has_room_for_a_context_that_no_handler_is_seen_to_save():
    program = system(
        """ldr sp, [r4]; ldm sp!, {r0-r12, lr, pc}^
        fn xPortStartScheduler; bx lr
        fn task; b ."""
    )
    assert dict(measure_stack(program, entries=["task"])["task"].chain)["(saved context)"] >= 64


def test_function_that_claims_to_run_past_its_section():
    source = "fn start; add pc, pc, r0, lsl #2; nop; b .; .word 0; .size start, 4096"
    assert measure_stack(build(source, "-e", "start")).total == 0


def test_pointer_to_a_function_at_address_zero():
    program = build(DEEP + "ldr r3, =deep; blx r3; b finish", "-e", "start", "-Ttext=0")
    assert measure_stack(program).total == 256


def test_data_is_not_taken_for_the_vectors_of_a_cortex_m():
    table = "bx lr; .balign 128; rows: .word 0x90100, thumb_deep; .bss; .space 16"
    assert measure_stack(build(DEEP + table, "-e", "start", "-Tbss=0x90000")).room is None


def test_script_reserves_the_stack_of_each_mode():
    setup = "cps #0x12; ldr sp, =irq_top; cps #0x1F; ldr sp, =top"
    build(SYSTEM % (setup, HANDLERS["own stack"]), "-e", "table", "--unresolved-symbols=ignore-all")
    script = b"""ENTRY(table) SECTIONS { .text 0 : { *(.text) } .bss 64K : { *(.bss) }
        .irq (NOLOAD) : { . += __stack_needed_irq_mode; irq_top = .; }
        .abort (NOLOAD) : { . += __stack_needed_abt_mode + 8; }
        .stack (NOLOAD) : { . += __stack_needed; top = .; } }"""
    sections = link(["a.o"], script=script).sections
    assert [sections[name].size for name in (".irq", ".abort", ".stack")] == [232, 8, 408]
