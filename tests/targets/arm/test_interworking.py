"""Branches between A32 and Thumb, run on each core that has both."""

import itertools

import pytest
from linking import Elf, compile_, drive, write
from support import run
from targets.arm.machines import A32_CORES, assemble, call, link, oracle, refusal, veneers

WITH_THUMB2 = ("cortex-r5", "cortex-a9", "cortex-a53")
A9 = "cortex-a9"
# On Armv4T, only BX returns to the other state.
CALL = "push {r4, lr}; bl NEXT; pop {r4}; pop {r1}; bx r1"
BRANCHES = {
    "arm": [CALL, "b NEXT", "cmp r0, r0; beq NEXT", "cmp r0, r0; " + CALL.replace("bl", "bleq")],
    "thumb": [CALL, "nop; " + CALL],
}
THUMB2_BRANCHES = ["b.w NEXT", "cmp r0, r0; beq.w NEXT"]


def every_branch(core, flags):
    """A chain of functions, with each kind of branch to each state, that counts its steps."""
    branches = [(state, each) for state in BRANCHES for each in BRANCHES[state]]
    branches += [("thumb", each) for each in THUMB2_BRANCHES if core in WITH_THUMB2]
    lines = []
    for n, ((state, branch), other) in enumerate(itertools.product(branches, BRANCHES)):
        lines += [
            f'.section .text.a, "{flags}"; .{state}; .balign 4; function f{n}; adds r0, 1',
            branch.replace("NEXT", f"g{n}"),
            f'.section .far, "{flags}"; .{other}; .balign 4; {"nop" * (n % 3 == 0)}',
            f"function g{n}; adds r0, 1; " + CALL.replace("NEXT", f"f{n + 1}"),
        ]
    lines.append(f'.section .text.a, "{flags}"; .thumb; function f{n + 1}; bx lr')
    return "\n".join(lines), 2 * n + 2


def constants(elf):
    return sum(each.name == "$d" for each in elf.sections[".symtab"].iter_symbols())


@pytest.mark.parametrize("core", A32_CORES)
@pytest.mark.parametrize("style", ["plain", "relative", "execute-only", "both", "blx"])
def test_every_branch_reaches_either_state(core, style):
    is_hidden, moves = style in ("execute-only", "both"), style in ("relative", "both")
    source, steps = every_branch(core, "0x20000006" if is_hidden else "ax")
    assemble(core, source)
    options = ["--pic-veneer"] * moves + ["--no-fix-arm1176"] * (style == "blx")
    for far in ("10000", "800000", "20000000"):
        arguments = ["a.o", "-ef0", "-Ttext=8000", f"--section-start=.far={far}", *options]
        if is_hidden and core not in WITH_THUMB2:
            assert refusal(*arguments).code in ("wrong-state", "out-of-range")
            continue
        ours = link(*arguments)
        assert call(core, ours, "f0", shift=0x40000 * moves) == steps
        if is_hidden:
            assert constants(ours) == constants(Elf("a.o"))
        else:
            theirs = oracle(core, *arguments)
            for name in (".text", ".far"):
                assert ours.sections[name]["sh_size"] <= theirs.sections[name]["sh_size"]


@pytest.mark.parametrize(
    ("core", "options", "count"),
    [
        ("arm7tdmi", ["--no-fix-arm1176"], 2),
        ("arm7tdmi", ["--use-blx"], 0),
        ("arm926ej-s", [], 2),
        ("arm926ej-s", ["--no-fix-arm1176"], 0),
        (A9, [], 0),
    ],
)
def test_a_call_becomes_blx_where_gnu_ld_s_does(core, options, count):
    assemble(core, "function t; bl a; .arm; function a; bl t")
    assert len(veneers(link("a.o", *options))) == count
    theirs = oracle(core, "a.o", *options).symbols
    assert sum(name.startswith(("__a_", "__t_")) for name in theirs) == count


@pytest.mark.parametrize("far", ["10000", "20000000"])
def test_a_plain_label_is_entered_as_the_instruction_says(far):
    calls = "push {r4, lr}; bl SAME; blx OTHER; blx FUNCTION; pop {r4, pc}"
    from_thumb = calls.replace("SAME", "t").replace("OTHER", "a").replace("FUNCTION", "second")
    from_a32 = calls.replace("SAME", "a").replace("OTHER", "t").replace("FUNCTION", "last")
    second = "function second; push {r4, lr}; bl third; pop {r4, pc}"
    assemble(A9, f"function _start; {from_thumb}; {second}; .arm; function third; {from_a32}")
    labels = ".globl a, t; nop; t: adds r0, 1; bx lr; .arm; a: add r0, 10; bx lr"
    assemble(A9, f'.section .far, "ax"; {labels}; function last; add r0, 100; bx lr', "b")
    assert call(A9, link("a.o", "b.o", f"--section-start=.far={far}")) == 122


@pytest.mark.parametrize("state", ["arm", "thumb"])
def test_an_alias_in_a_script_keeps_its_function_s_state(state):
    source = "function _start; push {r4, lr}; bl one; ldr r1, =two; blx r1; pop {r4, pc}; .pool"
    assemble(A9, f"{source}; .{state}; .balign 4; function real; adds r0, 1; bx lr")
    elf = link("a.o", write("x.ld", "two = one; one = real;"))
    assert elf.address("one") == elf.address("two") == elf.address("real")
    assert call(A9, elf) == 2


@pytest.mark.parametrize("state", ["arm", "thumb"])
def test_a_missing_weak_function_is_skipped(state):
    branches = "bl gone; blx gone; b gone; cmp r0, r0; beq gone"
    assemble(A9, f".weak gone; .{state}; function _start; movs r0, 7; {branches}; bx lr")
    elf = link("a.o", "-Ttext=20000000")
    assert (call(A9, elf), veneers(elf)) == (7, [])


def test_a_short_branch_cannot_change_state():
    assemble(A9, ".reloc ., R_ARM_THM_JUMP11, a32; .inst.n 0xe7fe; nop; .arm; function a32; bx lr")
    problem = refusal("a.o")
    assert problem.code == "wrong-state"
    assert "R_ARM_THM_JUMP11 against a32" in problem.message


@pytest.mark.parametrize("core", ["arm7tdmi", "arm926ej-s"])
@pytest.mark.parametrize("state", ["arm", "thumb"])
def test_the_plt_enters_either_state(core, state):
    """Until start-up code has run, an IFUNC's slot leads to its resolver."""
    ifunc = f".{state}; .balign 4; function f; .type f, %gnu_indirect_function; adds r0, 1; bx lr"
    assemble(core, f"function _start; movs r0, 6; {CALL.replace('NEXT', 'f')}; {ifunc}")
    elf = link("a.o")
    assert (call(core, elf), ".plt" in elf.sections) == (7, True)


def test_fix_v4bx():
    assemble("arm7tdmi", ".arm; function _start; bxne r3; bx lr")
    ours, theirs = link("a.o", "--fix-v4bx"), oracle(A9, "a.o", "--fix-v4bx")
    assert ours.sections[".text"].data() == theirs.sections[".text"].data()
    assert ours.sections[".text"].data() != link("a.o").sections[".text"].data()


@pytest.mark.parametrize("branch", ["b.w", "beq.w", "bne.w", "bl", "blx"])
@pytest.mark.parametrize("scope", ["", ".globl back"], ids=["resolved", "relocated"])
def test_the_cortex_a8_erratum(branch, scope):
    """The branch straddles 0x9000, and leads back into the page before."""
    state = ".arm; .type back, %function" if branch == "blx" else ".thumb_func"
    source = f"""
    {scope}; {state}; back: adds r0, 5; bx r5
    .thumb; .org 0xff4; function _start; mov r5, lr; movs r0, 0; cmp r0, r0
    mov.w r1, 0; {branch} back; adds r0, 9; bx r5
    """
    assemble(A9, ".arch armv7-a" + source, llvm=not scope)
    elf = link("a.o", "-Ttext=8000")
    assert len(veneers(elf)) == 1
    assert call(A9, elf) == (9 if branch == "bne.w" else 5)
    assert not veneers(link("a.o", "-Ttext=8000", "--no-fix-cortex-a8"))
    assert not veneers(link("a.o", "-Ttext=8004"))


@pytest.mark.parametrize(
    "code",
    [
        "nop; nop; b.w back",
        "bl back; b.w back",
        "mov.w r1, 0; b.w ahead",
        ".short 0xf04f, 0x0100, 0xf7fe, 0xbfff",
    ],
)
def test_what_only_resembles_the_erratum_is_left_alone(code):
    assemble(A9, f"function back; nop; .org 0xffa; {code}; function ahead; nop")
    assert not veneers(link("a.o", "-Ttext=8000", "--fix-cortex-a8"))


MAIN = """
#include <cstdio>
#include <stdexcept>
int other(int (*)(int), int);
static int check(int x) { if (x > 2) throw std::runtime_error("caught"); return x; }
int main() {
  try { std::printf("%d ", other(check, 1)); other(check, 5); }
  catch (const std::exception &e) { std::printf("%s %.1f\\n", e.what(), 2.5); }
}
"""


@pytest.mark.parametrize(
    ("core", "model"), [("arm7tdmi", "ti925t"), ("cortex-r5", "cortex-r5"), (A9, A9)]
)
def test_mixed_programs_with_newlib(core, model):
    gxx, other = "arm-none-eabi-g++", "int other(int (*f)(int), int x) { return f(x + 1) * 21; }"
    compile_("a.cc", MAIN, f"-mcpu={core}", "-mthumb", compiler=gxx)
    compile_("b.cc", other, f"-mcpu={core}", "-marm", "-O2", compiler=gxx)
    drive("a.o", "b.o", f"-mcpu={core}", "--specs=rdimon.specs", "-Wl,--gc-sections", compiler=gxx)
    assert run("qemu-arm", "-cpu", model, "out").stdout == "42 caught 2.5\n"


def test_a_partial_link_leaves_branches_for_the_final_one():
    assemble("arm7tdmi", "function t; bl a; .arm; function a; bl t; bx lr")
    partial = link("-r", "a.o", "--fix-v4bx", "--use-blx", "--fix-cortex-a8", "--no-fix-arm1176")
    assert partial.sections[".text"].data() == Elf("a.o").sections[".text"].data()


@pytest.mark.parametrize(("body", "folds"), [("adr r0, NAME", False), ("mov r0, 1", True)])
def test_safe_folding_keeps_a_function_that_takes_its_own_address(body, folds):
    function = f'.section .text.NAME, "ax"; .type NAME, %function; NAME: {body}; bx lr'
    function += "; .size NAME, . - NAME"
    copies = "; ".join(function.replace("NAME", name) for name in "fg")
    elf = link(assemble(A9, f".arm; function _start; bl f; bl g; {copies}"), "--icf=safe")
    assert (elf.address("f") == elf.address("g")) == folds
