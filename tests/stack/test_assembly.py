"""Code that no compiler's record describes. Each case gives the exact bound, or why it has none."""

import pytest

from fitlink import measure_stack
from stack.programs import build

# Each program may call `deep`, which uses 256 bytes.
PRELUDES = {
    "thumb2": """.syntax unified; .thumb
        .macro fn name; .global \\name; .thumb_func; \\name:; .endm
        fn deep; sub sp, #256; add sp, #256; bx lr""",
    "riscv32": """.option arch, +zicsr
        .macro fn name; .global \\name; .type \\name, @function; \\name:; .endm
        fn deep; addi sp, sp, -256; addi sp, sp, 256; ret""",
    "aarch64": """
        .macro fn name; .global \\name; .type \\name, %function; \\name:; .endm
        fn deep; sub sp, sp, 256; add sp, sp, 256; ret""",
    "x86-64": """.intel_syntax noprefix
        .macro fn name; .global \\name; .type \\name, @function; \\name:; .endm
        fn deep; sub rsp, 248; add rsp, 248; ret""",
}
CASES = {
    "tail call": ("thumb2", "push {r4, lr}; pop {r4, lr}; b deep", 256),
    "fall through": ("thumb2", "push {r4, lr}; fn next; bl deep; pop {r4, pc}", 264),
    "conditional return": (
        "thumb2",
        "push {r4, lr}; sub sp, #8; cmp r0, #0; itt eq; addeq sp, #8; popeq {r4, pc};"
        "bl deep; add sp, #8; pop {r4, pc}",
        272,
    ),
    "computed pop": ("thumb2", "push {r0, r1}; ldr r0, =deep; str r0, [sp, #4]; pop {r0, pc}", 256),
    "return to an argument": ("thumb2", "ldr r0, =deep; b go; fn go; push {r0}; pop {pc}", 256),
    "literal that looks like code": ("thumb2", "b 1f; .word 0xb0ffb0ff; 1: b deep", 256),
    "floating-point registers": ("thumb2", "vpush {d8-d15}; vpop {d8-d15}; bx lr", 64),
    "pointers moved as a double": (
        "thumb2",
        "vldr d0, 1f; vstr d0, [r1]; ldr r0, [r2]; bx r0; .p2align 3; 1: .word 0, deep;"
        ".size start, . - start",
        256,
    ),
    "return from an exception": ("thumb2", "push {r0}; pop {r0}; mvn lr, #2; bx lr", 4),
    "loop that pushes": ("thumb2", "1: push {r0}; subs r0, #1; bne 1b; bx lr", "moves the stack"),
    "unbalanced return": ("thumb2", "push {r0}; bx lr", "leaves 4 bytes"),
    "another stack": ("thumb2", "b go; fn go; mov sp, r0; b deep", "unknown write"),
    "function in a ROM": ("thumb2", "ldr r0, =rom; bx r0; rom = 0x1fff0001", "rom is not in"),
    "data": ("thumb2", "nop; .word 0", "has data"),
    "offset that overflows a word": (
        "x86-64",
        "mov rax, 0x8000000000000008; add rsp, rax; add rsp, rax; jmp deep",
        "variable size",
    ),
    "array whose size overflows a word": (
        "x86-64",
        "and edi, 7; shl rdi, 62; sub rsp, rdi; call deep; ud2",
        "variable size",
    ),
    "millicode": (
        "riscv32",
        "call t0, __riscv_save_4; call deep; tail __riscv_restore_4",
        288,
    ),
    "large frame": ("riscv32", "li t0, 70000; sub sp, sp, t0; add sp, sp, t0; ret", 70000),
    "lowered privilege": ("riscv32", "la t0, deep; csrw mepc, t0; mret", 256),
    "custom instruction": ("riscv32", ".insn r 0x0b, 0, 0, sp, a0, a1; ret", "unknown instr"),
    "variable frame": ("riscv32", "sub sp, sp, a0; add sp, sp, a0; ret", "variable size"),
    "lowered exception level": ("aarch64", "adr x0, 1f; msr elr_el2, x0; eret; 1: b deep", 256),
    "signed return": (
        "aarch64",
        "hint 25; stp x29, x30, [sp, -16]!; bl deep; ldp x29, x30, [sp], 16; hint 29; ret",
        272,
    ),
    "scalable frame": ("aarch64", ".arch armv8-a+sve; addvl sp, sp, -1; ret", "variable size"),
    "red zone": ("x86-64", "mov [rsp - 120], rax; ret", 128),
    "array in the red zone": ("x86-64", "add rdi, rsp; sub rdi, 96; mov [rdi], al; ret", 104),
    "retpoline": (
        "x86-64",
        "lea r11, [rip + deep]; jmp go; fn go; call 1f; ud2; 1: mov [rsp], r11; ret",
        264,
    ),
    "realigned frame": ("x86-64", "push rbp; mov rbp, rsp; and rsp, -64; leave; ret", 72),
}


def assemble(target, body, *link):
    source = f"{PRELUDES[target]}\nfn start; {body}\n"
    return build(target, source, suffix=".s", link=link)


@pytest.mark.parametrize("case", CASES)
def test_case(case):
    target, body, expected = CASES[case]
    entry = measure_stack(assemble(target, body))["start"]
    if isinstance(expected, int):
        assert entry.bytes == expected
    else:
        assert entry.bytes is None
        assert expected in entry.obstacles[0].reason


def test_function_at_address_zero():
    body = ".option norelax; addi sp, sp, -16; call deep; j ."
    assert measure_stack(assemble("riscv32", body, "-Ttext=0")).total == 272


def test_overlays_have_no_bound(tmp_path):
    script = "SECTIONS { .text : { *(.text) } OVERLAY 0x1000 : { .a { *(.a) } .b { *(.b) } } }"
    (tmp_path / "overlay.ld").write_text(script)
    body = 'b one; .section .a, "ax"; fn one; b deep; .section .b, "ax"; fn two; bx lr; nop'
    [obstacle] = measure_stack(assemble("thumb2", body, "-Toverlay.ld"))["start"].obstacles
    assert "overlay" in obstacle.reason


@pytest.mark.parametrize("name", ["motor_start", "page_load", "_transfer_end"])
@pytest.mark.parametrize("code", ["addi sp, sp, -256; 1: addi sp, sp, 256; ret", "j deep"])
def test_function_with_no_type_whose_name_suits_a_boundary(name, code):
    body = f"""andi a0, a0, 4; la t0, table; add t0, t0, a0; lw t1, (t0); jr t1
        .size start, . - start
        .type shallow, @function; shallow: ret; .size shallow, . - shallow
        .global {name}; {name}: {code}
        .section .rodata; .type table, @object; table: .word shallow, {name}; .size table, 8"""
    assert measure_stack(assemble("riscv32", body)).total == 256


def test_boundary_before_text_is_no_function():
    body = """la a0, _etext; j .; .size start, . - start
        .type local, @function; local: nop; nop; ret; .size local, . - local
        .global _etext; _etext: .ascii "frequency of requests" """
    assert [entry.name for entry in measure_stack(assemble("riscv32", body)).entries] == ["start"]


@pytest.mark.parametrize("entries", ["j timer; j uart", "v0: j timer; v1: .word 0; v2: j uart"])
def test_riscv_vectors_nest(entries):
    body = f"""la t0, table + 1; csrw mtvec, t0; call deep; j .
        .option norvc; .p2align 6; fn table; {entries}
        fn timer; addi sp, sp, -64; addi sp, sp, 64; mret
        fn uart; addi sp, sp, -32; call deep; j ."""
    report = measure_stack(assemble("riscv32", body))
    assert {entry.name: entry.bytes for entry in report.entries} == {
        "start": 256,
        "timer": 64,
        "uart": 288,
    }
    assert report.total == 256 + 64 + 288


@pytest.mark.parametrize("pointer", ["la a0, table + 1", "la a0, table; ori a0, a0, 1"])
def test_riscv_vectors_that_a_helper_installs(pointer):
    body = f"""{pointer}; call install; j .
        fn install; csrw mtvec, a0; ret
        .option norvc; .p2align 6; fn table; j timer; j timer; j timer; j fault
        fn timer; mret
        fn fault; addi sp, sp, -32; call deep; j ."""
    assert measure_stack(assemble("riscv32", body)).total == 288


@pytest.mark.parametrize("code", ["msr vbar_el1, x0", "bl set; b .; fn set; msr vbar_el1, x0; ret"])
def test_aarch64_vector_that_pushes_before_it_branches(code):
    body = f"""adr x0, table; {code}; b .
        .p2align 11; fn table; .rept 15; b .; .p2align 7; .endr; sub sp, sp, 512; b common
        fn common; bl deep; b ."""
    assert measure_stack(assemble("aarch64", body)).total == 768


def test_vector_table_with_no_stack_pointer():
    body = 'b .; .section .isr_vector, "a"; .word 0, start, deep'
    assert measure_stack(assemble("thumb2", body)).total == 256 + 36


DEEPER = {
    "thumb2": "push {r4, lr}; bl deep; pop {r4, pc}",
    "riscv32": "addi sp, sp, -8; sw ra, (sp); call deep; lw ra, (sp); addi sp, sp, 8; ret",
}
CALLERS = {
    ("thumb2", "table"): "and r0, #4; ldr r1, =table; ldr r1, [r1, r0]; bx r1; .pool",
    ("thumb2", "variable"): "ldr r1, =hook; ldr r0, =second + 1; str r0, [r1]; b run; .pool;"
    "fn run; ldr r1, =hook; ldr r1, [r1]; bx r1; .pool",
    ("riscv32", "table"): "andi a0, a0, 4; la t0, table; add t0, t0, a0; lw t1, (t0); jr t1",
    ("riscv32", "variable"): "la a0, second; sw a0, hook, t1; j run; fn run; lw t1, hook; jr t1",
}


@pytest.mark.parametrize(("target", "way"), CALLERS)
def test_pointer_to_a_label_inside_a_function(target, way):
    leave, bit = ("bx lr", 1) if target == "thumb2" else ("ret", 0)
    body = f"""{CALLERS[target, way]}
        .size start, . - start
        .type first, %function; first: {leave}; second: {DEEPER[target]}; .size first, . - first
        .data; .type hook, %object; hook: .word first; .size hook, 4"""
    if way == "table":
        body += f"""
        .section .rodata; .type table, %object
        table: .word first, second + {bit}; .size table, 8"""
    assert measure_stack(assemble(target, body))["start"].bytes == 264


@pytest.mark.parametrize("declared", ["", ".type table, @object; .size table, 8"])
def test_cases_and_text_inside_a_function_are_not_entries(declared):
    body = f"""addi sp, sp, -16; la a1, text
        andi a0, a0, 4; la t0, table; add t0, t0, a0; lw t1, (t0); jr t1
        one: call deep; two: addi sp, sp, 16; j deep; .size start, . - start
        fn other; ret; text: .ascii "frequency of requests "; .size other, . - other
        .section .rodata; table: .word one, two; {declared}"""
    assert measure_stack(assemble("riscv32", body)).total == 272


@pytest.mark.parametrize("label", ["", "last:"])
@pytest.mark.parametrize("end", ["j .", "addi sp, sp, 32; mret"])
def test_code_in_the_last_of_riscvs_vectors(label, end):
    body = f"""la t0, table + 1; csrw mtvec, t0; j .
        fn timer; mret
        .option norvc; .p2align 6; fn table; j timer; .word 0; j timer
        {label} addi sp, sp, -32; call deep; {end}"""
    assert measure_stack(assemble("riscv32", body)).total == 288
