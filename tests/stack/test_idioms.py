"""Variable arrays, calls that do not return, and other uses of the stack that need no facts."""

import pytest

from fitlink import measure_stack
from stack.emulator import measured_depth
from stack.firmware import build_firmware
from stack.programs import PRELUDE, build
from stack.test_contexts import PRELUDE as FIRMWARE

ARRAY = f"""{PRELUDE}
KEEP void fill(unsigned n) {{ %s; touch(array); sink = 0; }}
void start(void) {{ fill(zero + 200); finish(); }}"""


@pytest.mark.parametrize("target", ["thumb1", "thumb2", "riscv32"])
@pytest.mark.parametrize(
    "array", ["char array[n & 255]", "if (n > 255) return; volatile char array[n]"]
)
def test_array_of_a_limited_size(target, array):
    program = build(target, ARRAY % array, "-O2")
    measured = measured_depth(program)
    assert 200 < measured <= measure_stack(program).total <= measured + 80


@pytest.mark.parametrize(
    "array",
    [
        "char array[n]",
        "if ((int)n > 255) return; char array[n]",
        "char array[zero ? n & 7 : n]",
        "char *array; do touch(array = __builtin_alloca(n & 15)); while (n--)",
    ],
)
def test_array_with_no_limit(array):
    assert measure_stack(build("thumb2", ARRAY % array, "-O2")).total is None


def test_array_after_a_new_stack_has_no_bound():
    source = f"""{FIRMWARE}
    void start(void) {{
      __asm volatile("msr msp, %0" :: "r"(stack_top));
      volatile char array[sink]; array[0] = 1; finish();
    }}"""
    assert measure_stack(build_firmware(source, "-nostdlib")).total is None


def test_a_fact_may_lower_the_largest_size_of_an_array():
    program = build("thumb2", ARRAY % "char array[n & 1023]", "-O2")
    assert measure_stack(program).total > 1023
    assert 300 <= measure_stack(program, plan={"stack": {"frames": {"fill": 300}}}).total < 340


def test_a_call_that_does_not_return_inside_a_cycle():
    """`name` is walked while `panic` is, and the return after its call belongs to another path."""
    source = f"""{PRELUDE}
    __asm(".text; .globl name; .type name, @function; name: beqz a0, 1f; addi sp, sp, -16;"
          "call panic; 1: ret; .size name, . - name");
    KEEP _Noreturn void panic(void) {{ name(zero); for (;;) sink = 0; }}
    void start(void) {{ panic(); }}"""
    program = build("riscv32", source, "-O2")
    assert len(measure_stack(program)["start"].reasons) == 1
    assert measure_stack(program, plan={"stack": {"recursion": {"panic": 2}}}).total == 80


def test_recursion_that_never_returns():
    program = build("thumb2", f"{PRELUDE} void start(void) {{ start(); for (;;) {{}} }}", "-O1")
    assert measure_stack(program)["start"].reasons == ["recursion: start > start"]


@pytest.mark.parametrize("enter", ["", "deep();"])
def test_boot_loader_that_starts_another_program(enter):
    source = f"""{FIRMWARE}
    KEEP void boot(void) {{
      unsigned *image = (unsigned *)0x8004000;
      __asm volatile("msr msp, %0" :: "r"(image[0]) : "memory");
      {enter} ((void (*)(void))image[1])();
    }}
    void start(void) {{ deep(); if (sink) boot(); finish(); }}"""
    report = measure_stack(build_firmware(source, "-nostdlib"))
    assert (report.total is None) == bool(enter)
    assert any("starts another program" in text for text in report.caveats()) != bool(enter)


def test_leaving_handler_mode_through_a_frame_of_its_own():
    source = f"""{FIRMWARE}
    void start(void) {{
      __asm volatile("mov r4, #0x1000000; push {{r4}}; adr r4, 1f; push {{r4}}; mvn r4, #6;"
                     "push {{r0-r4, lr}}; bx r4; .balign 4; 1:" ::: "r4", "ip");
      deep(); finish();
    }}"""
    assert 900 < measure_stack(build_firmware(source, "-nostdlib")).total < 940


TRAPPING = f"""{PRELUDE}
__asm(".option arch, +zicsr; .text; .globl start; .type start, @function; start:"
      "lui sp, 0x20001; csrr a0, mhartid; slli a0, a0, 12; add sp, sp, a0;"
      "la a0, trap; csrw mtvec, a0; call finish; .size start, . - start;"
      ".balign 4; .type trap, @function; trap: addi sp, sp, -64; sw sp, 4(sp); mv a0, sp;"
      "li s1, %d; beqz a1, 1f; call touch; lw s1, 0(sp); j 2f; 1: csrs mstatus, s1;"
      "2: lw sp, 4(sp); %s addi sp, sp, 64; mret; .size trap, . - trap");
"""


@pytest.mark.parametrize(
    ("bits", "after", "total"), [(0x20000, "", 64), (8, "", None), (0x20000, "call touch;", None)]
)
def test_stack_for_each_hart_and_a_trap_that_restores_the_stack_pointer(bits, after, total):
    assert measure_stack(build("riscv32", TRAPPING % (bits, after), "-O2")).total == total


def test_a_jump_by_popping_a_pointer_into_pc():
    source = f"""{PRELUDE}
    __asm(".text; .thumb_func; .globl jump; jump: push {{r3, r4}}; ldr r3, =hook; ldr r3, [r3];"
          "str r3, [sp, #4]; pop {{r3, pc}}; .ltorg");
    static int deep(int x) {{ volatile char page[300]; touch(page); return x; }}
    void start(void) {{ hook = deep; jump(); finish(); }}"""
    program = build("thumb1", source, "-O2")
    assert 300 < measured_depth(program) == measure_stack(program)["start"].bytes
