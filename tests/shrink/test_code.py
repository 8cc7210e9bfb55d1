"""What each technique that edits code does, and what it must leave alone."""

import pytest
from linking import Elf, compile_, write
from shrink.boards import NEWLIB, RV32, Firmware
from shrink.generated import SCRIPT, TARGETS, Machine, link
from support import run
from unicorn import arm_const, riscv_const

import fitlink

PRELUDE = """
.macro function name, section=own
 .ifc \\section,own
  .section .text.\\name, "ax"
 .else
  .section \\section, "ax"
 .endif
 .globl \\name; .type \\name, %function; .balign 2
\\name:
.endm
.macro end name
 .size \\name, . - \\name
.endm
"""
STARTS = {
    "arm": ".syntax unified; .thumb; function start; bl main; finish: b .; end start",
    "riscv": "function start; call main; finish: j .; end start",
}
MIX = "adds r0, #3; lsls r1, r0, #2; eors r0, r1; adds r0, #7; mvns r0, r0"
RV_MIX = "addi a0, a0, 3; slli a1, a0, 2; xor a0, a0, a1; addi a0, a0, 77; not a0, a0"


class Program:
    """Some assembly with a `main`, which must return the same with and without the option."""

    def __init__(self, source, *options, target="v7-m", script=SCRIPT, other=""):
        compiler, *flags = TARGETS[target].gcc
        start = STARTS["riscv" if target.startswith("rv") else "arm"]
        code = compile_("code.s", f"{PRELUDE}{start}\n{source}", *flags, compiler=compiler)
        words = [
            code,
            "-T",
            write("board.ld", script.replace("EXTERN(handler)", "")),
            "--gc-sections",
        ]
        words += [compile_("other.s", other, *flags, compiler=compiler)] if other else []
        self.plain = link(words)
        self.shrunk = link(words, "--print-shrink", "-o", "out", *options or ["--shrink"])
        self.listing, self.symbols = self.shrunk.listing, self.shrunk.symbols
        self.helpers = [each for name, each in self.symbols.items() if name.startswith("OUTLINED")]
        assert result(self.shrunk) == result(self.plain)

    def saved_in(self, name):
        return self.plain.symbols[name].size - self.symbols[name].size


def result(linked):
    machine = Machine(linked)
    machine.cpu.emu_start(machine.symbols["start"], machine.symbols["finish"] & ~1, count=10_000)
    assert machine.cpu.reg_read(machine.pc) == machine.symbols["finish"] & ~1
    first = arm_const.UC_ARM_REG_R0 if machine.is_arm else riscv_const.UC_RISCV_REG_A0
    return machine.cpu.reg_read(first)


def functions(body, names="abc", section="own"):
    return "".join(
        f"function {name}, {section}; {body.replace('@', str(number + 1))}; end {name}\n"
        for number, name in enumerate(names)
    )


def main(names="abc"):
    calls = "".join(f"bl {name}; " for name in names)
    return f"function main; push {{r4, lr}}; {calls}pop {{r4, pc}}; end main\n"


def rv_main(names="abc", before="", after=""):
    calls = "".join(f"call {name}; " for name in names)
    return f"function main; mv s1, ra; {before}; {calls}{after}; mv ra, s1; ret; end main\n"


SAVES_LINK = f"push {{r4, lr}}; {MIX}; adds r0, #@; pop {{r4, pc}}"


def test_a_repeated_run_becomes_one_helper():
    program = Program(main() + functions(SAVES_LINK))
    assert [helper.size for helper in program.helpers] == [12]
    assert [program.saved_in(name) for name in "abc"] == [6, 6, 6]


def test_an_aligned_function_is_edited_and_keeps_a_large_alignment():
    program = Program(main() + functions(f".balign 64; {SAVES_LINK}"))
    assert [program.saved_in(name) for name in "abc"] == [6, 6, 6]
    assert {program.symbols[name].address % 64 for name in "abc"} == {1}


def test_a_busy_link_register_prevents_outlining():
    assert not Program(main() + functions(f"{MIX}; adds r0, #@; bx lr")).helpers


@pytest.mark.parametrize(
    "body",
    [
        f"push {{lr}}; ldrex r3, [sp]; {MIX}; strex r1, r3, [sp]; adds r0, #@; pop {{pc}}",
        f"push {{r4, lr}}; movs r4, #2; 1: {MIX}; subs r4, #1; bne 1b; adds r0, #@; pop {{r4, pc}}",
        f"push {{r4, lr}}; mov lr, r0; adds r0, #@; {MIX}; add r0, lr; adds r0, #@; pop {{r4, pc}}",
    ],
    ids=["exclusive", "loop", "lr holds a value"],
)
def test_some_runs_stay_in_place(body):
    assert not Program(main() + functions(body), "--shrink=outline").helpers


def test_a_function_that_may_be_copied_stays_whole():
    table = ".section .rodata; table: .word a\nfunction d; ldr r1, =table; bx lr; end d\n"
    program = Program(main("abcde") + functions(SAVES_LINK, "abce") + table)
    assert [program.saved_in(name) for name in "abce"] == [0, 6, 6, 6]


# It copies from `a` up to `e`, and calls the copy.
COPIERS = {
    "v7-m": """function main; push {r4, lr}; bl f; bl g; bl h; ENDS
        subs r1, #1; subs r2, #1; mov r3, #0x20000000; adds r4, r3, #1
        1: ldrh ip, [r1], #2; strh ip, [r3], #2; cmp r1, r2; blo 1b
        blx r4; pop {r4, pc}; .ltorg; end main\n""",
    "rv32imac": """function main; mv s1, ra; call f; call g; call h; la a1, a; la a2, e
        li a3, 0x20000000; mv a4, a3
        1: lh a5, (a1); sh a5, (a3); addi a1, a1, 2; addi a3, a3, 2; bltu a1, a2, 1b
        jalr a4; mv ra, s1; ret; end main\n""",
}


@pytest.mark.parametrize("section", ["own", ".text"])
@pytest.mark.parametrize(
    ("target", "ends"),
    [
        ("v7-m", "ldr r1, =a; ldr r2, =e"),
        (
            "v7-m",
            ".pushsection .rodata; ends: .word a, e; .popsection; ldr r1, =ends; ldm r1, {r1, r2}",
        ),
        ("rv32imac", ""),
    ],
    ids=["thumb", "a pair in data", "riscv"],
)
def test_functions_that_are_copied_up_to_another_stay_together(target, ends, section):
    callee, caller = f"push {{r4, lr}}; {MIX}; pop {{r4, pc}}", "push {r4, lr}; bl b; pop {r4, pc}"
    if target == "rv32imac":
        callee, caller = f"{RV_MIX}; ret", "mv s2, ra; call b; jr s2"
    copied = [functions(*each, section) for each in ((caller, "a"), (callee, "b"), (callee, "e"))]
    source = COPIERS[target].replace("ENDS", ends) + functions(callee, "fgh") + "".join(copied)
    program = Program(source, target=target)
    assert "may be copied by the distance" in program.listing
    assert program.symbols["f"].address == program.symbols["g"].address


def test_callbacks_that_call_elsewhere_are_not_taken_for_a_copy():
    user = "function user; ldr r1, =a; ldr r1, =c; bx lr; .ltorg; end user\n"
    bodies = functions(SAVES_LINK.replace("pop", "bl user; adds r0, #@; pop"))
    assert Program(main() + user + bodies).saved_in("a") > 0


@pytest.mark.parametrize(
    ("target", "delay", "is_timed"),
    [
        ("v6-m", "nop", True),
        ("v7-m", "nop", True),
        ("v7-m", "movs r4, #9; 1: subs r4, #1; bne.w 1b", True),
        ("v7-m", "movs r4, #0; 1: cmp r4, #9; beq 2f; adds r4, #1; b 1b; 2:", True),
        ("v7-m", "mov r7, sp; nop; nop; nop", True),
        ("v7-m", "mov r7, sp; nop; nop", False),
        ("v7-m", "cbz r0, 1f; nop; 1:", False),
        ("v7-m", "movs r4, #9; 1: str r4, [sp]; subs r4, #1; bne 1b", False),
        ("rv32imac", "nop", True),
        ("rv32im", "nop", True),
        ("rv32imac", "li a2, 9; 1: addi a2, a2, -1; bnez a2, 1b", True),
        ("rv32imac", "li a2, 9; 1: sw a2, -4(sp); addi a2, a2, -1; bnez a2, 1b", False),
    ],
)
def test_code_that_counts_cycles_is_left_as_it_is(target, delay, is_timed):
    source = main() + functions(SAVES_LINK.replace(MIX, f"{delay}; {MIX}"))
    if target.startswith("rv"):
        source = rv_main() + functions(f"li a1, 0; {delay}; {RV_MIX}; addi a0, a0, @; ret")
    program = Program(source, target=target)
    assert ("may be a delay" in program.listing, not program.helpers) == (is_timed, is_timed)


def test_an_instruction_in_a_table_of_faults_stays_in_its_function():
    entry = '.pushsection .faults, "aR"; .word 1b; .popsection'
    body = f"push {{r4, lr}}; 1: ldr r3, [sp]; {MIX}; adds r0, #@; pop {{r4, pc}}; {entry}"
    program = Program(main() + functions(body))
    assert not program.helpers
    assert "a table that it does not use names the label at 0x2" in program.listing


def test_code_is_not_shared_across_a_symbol_of_the_script():
    script = SCRIPT.replace("*(.text .text.*)", "from = .; *(.fast) to = .; *(.text .text.*)")
    source = main("abcdef") + functions(SAVES_LINK) + functions(SAVES_LINK, "def", ".fast")
    program = Program(source, "--shrink=outline", script=script)
    start, end = (program.symbols[name].address for name in ("from", "to"))
    assert sorted(start <= helper.address < end for helper in program.helpers) == [False, True]


def test_an_excluded_function_keeps_its_bytes():
    options = ["--shrink", "--shrink-exclude=a"]
    program = Program(main("abcd") + functions(SAVES_LINK, "abcd"), *options)
    assert [program.saved_in(name) for name in "abcd"] == [0, 6, 6, 6]


@pytest.mark.parametrize("target", ["v6-m", "v7-m"])
def test_tails_are_merged(target):
    program = Program(main() + functions(f"adds r0, #@; {MIX}; bx lr"), target=target)
    assert [program.saved_in(name) for name in "abc"] == [0, 10, 10]


def test_a_constant_is_shared_only_within_reach():
    body = "ldr r1, =0x12345678; add r0, r1; adds r0, #@; bx lr; .ltorg"
    gap = "function gap; .rept 510; adds r0, #1; .endr; bx lr; end gap\n"
    source = main(["a", "gap", "b", "c"]) + functions(body, "a") + gap + functions(body, "bc")
    program = Program(source, "--shrink=literals")
    assert [program.saved_in(name) for name in "abc"] == [0, 4, 0]


@pytest.mark.parametrize("count", [1, 1000, *range(1018, 1026), 1100])
def test_a_jump_is_shortened_only_within_reach(count):
    gap = f"function gap; .rept {count}; adds r0, #1; .endr; bx lr; end gap\n"
    source = main(["a", "gap"]) + functions("b.w b", "a") + gap + functions("bx lr", "b")
    saved = Program(source, "--shrink=branches").saved_in("a")
    assert saved == 2 if count <= 1000 else saved == 0 or count < 1024


def test_dead_code_goes_with_what_only_it_uses():
    dead = "function dead, .text; ldr r0, =table; b.w only; .ltorg; end dead\n"
    others = functions("bx lr", ["only"]) + '.section .rodata.table, "a"; table: .space 64\n'
    program = Program(main("a") + dead + functions("bx lr", "a", ".text") + others)
    assert {"dead", "only", "table"} <= program.plain.symbols.keys() - program.symbols.keys()


@pytest.mark.parametrize(
    ("called", "holder", "stays"),
    [("a", "", False), ("ab", "", True), ("a", '.section .held, "aR"; .word cases', True)],
)
def test_the_cases_of_a_switch_live_as_long_as_its_table(called, holder, stays):
    switch = f"ldr r1, =cases; ldr r1, [r1]; mov pc, r1; 1: {MIX}; bx lr; .ltorg"
    source = functions("bx lr", "a", ".text") + functions(switch, "b", ".text")
    table = f".section .rodata; .balign 4; cases: .word 1b; {holder}\n"
    program = Program(main(called) + source + table, "--shrink=dead-code")
    assert ("b" in program.symbols, "cases" in program.symbols) == (stays, stays)


def test_what_only_a_script_names_is_not_dead():
    source = main(["a", "alias"]) + functions("adds r0, #@; bx lr", ["a", "b"], ".text")
    assert "b" in Program(source, script=SCRIPT + "alias = b;").symbols


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("movs r1, #2; add pc, r1; nop; nop; bx lr", "uses its address"),
        ("adr r1, 1f; adds r1, #1; bx r1; .balign 4; 1: bx lr", "mixes code and data"),
        ("ldr r1, =1f + 1; bx r1; 1: bx lr", "takes the address of the label"),
        ("b 1f; adds r0, #1; 1: bx lr", "nothing in the link reaches the code at 0x2"),
        ("bx lr; .word 5", "nothing in it loads the data"),
        ("adds r0, #1; .balign 32; bx lr", "may need its alignment of 32"),
        ("bx lr; end a; .globl d; d: bx lr", "no function with a type"),
    ],
)
def test_code_that_is_not_understood_is_left_and_reported(body, reason):
    ending = "" if "end a" in body else "end a"
    program = Program(main("a") + f"function a; {body}; {ending}\n")
    [line] = [line for line in program.listing.splitlines() if "(.text.a)" in line]
    assert reason in line


def test_a_section_that_is_run_into_stays_beside_its_neighbour():
    source = main("ab") + functions("adds r0, #1", "a") + functions(SAVES_LINK, "b")
    assert "the section before it may run on into it" in Program(source).listing


@pytest.mark.parametrize(
    ("first", "options"),
    [
        ("adds r0, #1", ["--shrink-exclude=a"]),
        ("mov r1, pc; adds r0, #1", []),
        ("mov r1, pc; cmp r0, #1; it eq; bxeq lr", []),
        ("cbz r0, 1f; bx lr; 1: nop", []),
    ],
    ids=["excluded", "unknown", "conditional return", "branch to padding"],
)
def test_a_function_that_only_an_unread_section_runs_into_is_not_dead(first, options):
    following = functions("adds r0, #@; bx lr", "bc", ".text.rest")
    program = Program(main("ac") + functions(first, "a") + following, "--shrink", *options)
    assert "b" in program.symbols


def test_a_leaf_is_outlined_through_t0():
    source = rv_main() + functions(f"{RV_MIX}; addi a0, a0, @; ret")
    assert len(Program(source, target="rv32imac").helpers) == 1


@pytest.mark.parametrize("callee", ["a", "d", "e"], ids=["callee", "its callee", "shared tail"])
def test_a_value_that_is_kept_in_t0_across_a_call_survives(callee):
    keeper = functions(f"mv s2, ra; li t0, 99; call {callee}; add a0, a0, t0; jr s2", "f")
    source = rv_main("abcdegf") + functions(f"{RV_MIX}; addi a0, a0, @; ret", "abcg") + keeper
    source += "function d; tail a; end d\n"
    source += f"function e; addi a0, a0, 9; {RV_MIX}; addi a0, a0, 1; ret; end e\n"
    assert Program(source, "--shrink=tails,outline", target="rv32imac").helpers


@pytest.mark.parametrize(("after", "helpers"), [("add a0, a0, t0", 0), ("li t0, 1; mv a1, t0", 1)])
def test_t0_is_kept_for_a_caller_that_is_left_as_it_is(after, helpers):
    calls = "call a; call b; call c; j 1f; nop; 1:"
    other = f".globl user; user: mv s1, ra; li t0, 5; {calls} {after}; jr s1"
    source = "function main; tail user; end main\n" + functions(f"{RV_MIX}; addi a0, a0, @; ret")
    program = Program(source, "--shrink=outline", target="rv32imac", other=other)
    assert len(program.helpers) == helpers


@pytest.mark.parametrize("onward", ["", 'tail more; .section .text.more, "ax"; more:'])
def test_t0_is_kept_for_a_jump_to_code_that_is_left_as_it_is(onward):
    source = rv_main() + functions(f"li t0, @; {RV_MIX}; addi a0, a0, @; tail user")
    assert not Program(
        source, target="rv32imac", other=f".globl user; user: {onward} add a0, a0, t0; ret"
    ).helpers


def test_far_calls_share_a_springboard():
    gap = "function gap; .rept 1500; addi a0, a0, 1; .endr; ret; end gap\n"
    source = rv_main([*"aaaaa", "gap"]) + gap + functions("addi a0, a0, 5; ret", "a")
    program = Program(source, "--shrink=springboards", target="rv32imac")
    assert ([helper.size for helper in program.helpers], program.saved_in("main")) == ([4], 10)


def test_busy_variables_come_near_gp():
    data = '.section .bss.buffer, "aw"; buffer: .space 8000\n'
    data += '.section .bss.count, "aw"; count: .space 4'
    uses = (
        "lui a1, %hi(buffer); sb a0, %lo(buffer)(a1)"
        + "; lui a1, %hi(count); lw a0, %lo(count)(a1)" * 5
    )
    source = f"{rv_main('', uses)}{data}"
    script = SCRIPT.replace("0x800;", "0x700;")
    assert (
        Program(source, "--shrink=order", target="rv32imac", script=script).saved_in("main") == 20
    )


def test_constants_are_sorted_by_alignment():
    rows = [("x", 1), ("y", 8), ("z", 1), ("w", 8)]
    data = "".join(
        f'.section .rodata.{n}, "a"; .balign {size}; {n}: .space {size}\n' for n, size in rows
    )
    loads = "".join(f"ldr r1, ={name}; " for name, _ in rows)
    program = Program(main("a") + functions(f"{loads}bx lr", "a") + data, "--shrink=align")
    assert sorted("xyzw", key=lambda name: program.symbols[name].address) == [*"ywxz"]


FLOATS = """#include <math.h>
#include <stdlib.h>
int main(void) { volatile double x = atof("1.5e3"); printf("%g %a\\n", sin(x), pow(x, 0.3)); }"""


@pytest.mark.parametrize("board", [NEWLIB, RV32], ids=["newlib", "picolibc"])
def test_prebuilt_libraries_are_rewritten(board):
    firmware = Firmware(board, FLOATS)
    firmware.words.insert(firmware.words.index("main.o") + 1, "-lm")
    saved, _ = firmware.compare("--shrink=dead-code,tails,outline,springboards", "--emit-relocs")
    assert saved > firmware.size // 25
    run("llvm-dwarfdump-22", "--debug-frame", "--debug-line", "-o", "dump", "out.elf")
    assert ".debug_frame" in Elf("out.elf").sections


def test_exceptions_are_still_caught():
    source = """#include <stdexcept>
    struct Guard { int n; ~Guard() { printf("%d ", n); } };
    __attribute__((noipa)) int check(int n) { if (n > 2) throw std::range_error("far"); return n; }
    __attribute__((noipa)) int twice(int n) { return check(n) + check(n + 1); }
    int main() {
        for (int n = 0; n < 4; n++) try { Guard guard{n}; twice(n); }
        catch (const std::exception &error) { puts(error.what()); }
    }"""
    firmware = Firmware(NEWLIB, source, name="main.cc")
    firmware.words.insert(firmware.words.index("start.o") + 1, "-lstdc++")
    firmware.words.insert(firmware.words.index("start.o") + 2, "-lm")
    assert firmware.compare("--shrink")[0] > 0


def test_a_shared_call_that_ends_a_function_does_not_run_on_into_the_next():
    """The analysis cannot tell that `stop` never returns, but nothing follows its calls."""
    ending = "cbnz r4, 2f; bx lr; 2: push {r4, lr}; adds r0, #@"
    source = main() + functions(f"{ending}; {MIX}; bl stop") + functions("bx lr", ["stop"])
    assert Program(source, "--shrink=outline").helpers
    assert fitlink.measure_stack("out", entries=["start"]).entries[0].bytes == 16
