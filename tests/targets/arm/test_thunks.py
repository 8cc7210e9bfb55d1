"""Programs whose branches are out of range, run on each core."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from linking import write
from support import run
from targets.arm.machines import AARCH64, CORES, assemble, call, link, oracle, refusal, veneers

MIB = 1 << 20
NEAR_AND_FAR = ["-Ttext=8000", "--section-start=.far=20000000"]


def there_and_back(flags="ax"):
    """The far function is given four arguments, and calls back for a fifth."""
    return f"""
    .section .text.start, "{flags}"
    function _start
        push {{r4, lr}}; movs r0, 1; movs r1, 2; movs r2, 3; movs r3, 4; bl far; pop {{r4, pc}}
    function fifth
        adds r0, 100; bx lr
    .section .far, "{flags}"
    function far
        push {{r4, lr}}; adds r0, r1; adds r0, r2; adds r0, r3; bl fifth; bl fifth; pop {{r4, pc}}
    """


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("style", ["plain", "execute-only", "relative"])
def test_veneers_suit_the_core(core, style):
    assemble(core, there_and_back("0x20000006" if style == "execute-only" else "ax"))
    arguments = ["a.o", *NEAR_AND_FAR, *["--pic-veneer"] * (style == "relative")]
    ours = link(*arguments)
    assert call(core, ours, shift=0x10000 * (style == "relative")) == 210
    assert [each.name for each in veneers(ours)] == ["__far_veneer", "__fifth_veneer"]
    if core == "cortex-m23":  # It runs on a larger core's model, so look for LDR.W as well.
        assert b"\xdf\xf8" not in ours.sections[".far"].data()
    if style == "execute-only":
        assert "$d" not in ours.symbols
        assert ours.sections[".far"]["sh_flags"] & 0x20000000
    else:
        theirs = oracle(core, *arguments)
        for name in (".text", ".far"):
            assert ours.sections[name]["sh_size"] <= theirs.sections[name]["sh_size"]


@pytest.mark.parametrize("core", ["arm7tdmi", "arm926ej-s", "arm1176jzf-s", "cortex-m0"])
@pytest.mark.parametrize("distance", [4 * MIB - 2, 4 * MIB, -4 * MIB, -4 * MIB - 2])
def test_a_call_reaches_4_mib_before_cortex_m(core, distance):
    assemble(core, "function _start; bl far")
    elf = link("a.o", "-Ttext=8000000", f"--defsym=far={0x800_0005 + distance}")
    is_too_far = core != "cortex-m0" and not -4 * MIB <= distance < 4 * MIB
    assert len(veneers(elf)) == is_too_far


@pytest.mark.parametrize("options", [[], ["--pic-veneer"]])
def test_thumb_code_for_no_stated_core_gets_veneers_that_any_core_runs(options):
    write("a.s", ".thumb; .thumb_func; _start: push {lr}; bl far; pop {pc}; .globl _start\n")
    write("b.s", '.section .far, "ax"; .thumb; .globl far; .thumb_func; far: mov r0, #9; bx lr\n')
    run("arm-none-eabi-as", "a.s", "b.s", "-o", "a.o")
    elf = link("a.o", *NEAR_AND_FAR, *options)
    assert call("cortex-m0", elf) == call("arm7tdmi", elf) == 9


def test_a_call_to_a32_code_is_refused_for_cortex_m():
    assemble("cortex-m4", "nop", "core")
    assemble("arm926ej-s", "function _start; blx label; bl rom")
    assemble("arm926ej-s", ".arm; .globl label; label: bx lr", "label")
    assemble("arm926ej-s", "function label; bx lr", "thumb")
    for name, address in (("even", 0x100), ("odd", 0x101)):
        assemble("arm926ej-s", f".globl rom; .type rom, %function; rom = {address}", name)
    assert "label is A32" in refusal("core.o", "a.o", "label.o", "odd.o").message
    assert "rom is A32" in refusal("core.o", "a.o", "thumb.o", "even.o").message
    link("core.o", "a.o", "thumb.o", "odd.o")


def test_an_assembler_s_guess_does_not_choose_the_veneer():
    assemble("cortex-m0", there_and_back())
    assemble("cortex-m0", ".cpu arm1156t2-s; nop.w", "b")
    assert call("cortex-m0", link("a.o", "b.o", *NEAR_AND_FAR)) == 210


@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m4"])
def test_labels_and_addends_stay_in_thumb(core):
    far = '.section .far, "ax"; udf 0; label: adds r0, 1; adds r0, 2; bx lr'
    start = "function _start; push {r4, lr}; movs r0, 0; bl label; bl label + 2; pop {r4, pc}"
    assemble(core, f"{start}; {far}")
    assert call(core, link("a.o", *NEAR_AND_FAR)) == 5


def test_a_veneer_stays_in_its_caller_s_output_section():
    """Another section may not have been copied to RAM yet."""
    assemble("cortex-m4", '.section .a, "ax"; bl far; .section .b, "ax"; bl far; bl far')
    starts = ["--section-start=.a=20000000", "--section-start=.b=20000100"]
    elf = link("a.o", *starts, "--defsym=far=0x8001")
    assert [each["st_value"] for each in veneers(elf)] == [0x20000005, 0x20000109]


def test_code_that_runs_on_into_the_next_section_is_not_split():
    assemble("cortex-m4", '.section .init, "ax"; function _start; push {r4, lr}; bl far')
    assemble("cortex-m4", '.section .init, "ax"; adds r0, 1; pop {r4, pc}', "b")
    assemble("cortex-m4", '.section .far, "ax"; function far; movs r0, 6; bx lr', "c")
    write(
        "x.ld",
        "SECTIONS { .init 0x8000 : { a.o(.init) b.o(.init) } .far 0x20000000 : { *(.far) } }",
    )
    assert call("cortex-m4", link("a.o", "b.o", "c.o", "-Tx.ld")) == 7


@pytest.mark.parametrize(("before", "after"), [(0, 2 * MIB), (2 * MIB, 0), (2 * MIB, 2 * MIB)])
def test_a_section_larger_than_the_reach(before, after):
    start = f".space {before}; function _start; movs r0, 0; beq.w far; .space {after}"
    assemble("cortex-m4", f'{start}; .section .far, "ax"; function far; movs r0, 9; bx lr')
    if before and after:
        assert refusal("a.o", *NEAR_AND_FAR).code == "out-of-range"
    else:
        assert call("cortex-m4", link("a.o", *NEAR_AND_FAR)) == 9


@pytest.mark.parametrize("far", [1 << 28, (1 << 32) - 0x10000, 1 << 33, 0x123_8765_4324])
def test_aarch64_thunks_reach_anywhere_and_move_with_the_image(far):
    source = """
    function _start; mov x0, 1; mov x9, x30; bl far; ret x9
    function back; add x0, x0, 10; ret
    .section .far, "ax"; function far; add x0, x0, 100; b back
    """
    assemble(AARCH64, source)
    elf = link("a.o", "-pie", "-Ttext=10000", f"--section-start=.far={far:x}")
    assert call(AARCH64, elf, shift=0x50000) == 111


@pytest.mark.parametrize(
    ("core", "branches"),
    [
        ("cortex-m0", "movs r0, 7; push {r4, lr}; bl gone; b.n gone; beq.n gone; pop {r4, pc}"),
        ("cortex-m4", "movs r0, 7; bne.w gone; b.w gone; it eq; bleq gone; bx lr"),
        (
            AARCH64,
            "mov x0, 7; mov x9, x30; bl gone; b gone; cbnz x0, gone; tbz x0, 9, gone; ret x9",
        ),
    ],
)
def test_a_missing_weak_function_is_skipped(core, branches):
    assemble(core, f".weak gone; function _start; {branches}")
    elf = link("a.o", "-Ttext=20000000")
    assert (call(core, elf), veneers(elf)) == (7, [])


def test_many_veneers_fill_more_than_one_island():
    """Together they are larger than the margin that a conditional branch leaves for them."""
    count = 12_000
    steps = []
    for n in range(count):
        if not n % 100:
            steps += [f'b.w part{n}; .space 12000; .section .text.{n}, "ax"; part{n}:']
        steps += [f"cmp r0, r0; beq.w far{n}; .globl back{n}; back{n}:"]
    far = [f".globl far{n}; far{n}: adds r0, 1; b.w back{n}" for n in range(count)]
    source = ["function _start; movs r0, 0", *steps, "bx lr", '.section .far, "ax"', *far]
    assemble("cortex-m4", "\n".join(source))
    assert call("cortex-m4", link("a.o", *NEAR_AND_FAR)) == count


@settings(max_examples=30)
@given(st.sampled_from(["cortex-m0", "cortex-m4", AARCH64]), st.data())
def test_random_programs_visit_their_functions_in_order(core, data):
    """Each function mixes its number into r0 and goes to the next, across gaps near the reach."""
    order = data.draw(st.permutations(range(data.draw(st.integers(2, 7)))))
    jumps = {
        "cortex-m0": ["push {r4, lr}; bl NEXT; pop {r4, pc}"],
        "cortex-m4": ["b.w NEXT", "cmp r0, r0; beq.w NEXT", "push {r4, lr}; bl NEXT; pop {r4, pc}"],
        AARCH64: ["b NEXT", "str x30, [sp, -16]!; bl NEXT; ldr x30, [sp], 16; ret"],
    }[core]
    reach = 128 * MIB if core == AARCH64 else 16 * MIB
    mix = "lsl x0, x0, 3; add x0, x0, {}" if core == AARCH64 else "lsls r0, 3; adds r0, {}"
    source, script, address, expected = [], [], 0x10000, 0
    for number, following in zip(order, [*order[1:], None], strict=True):
        leave = "ret" if core == AARCH64 else "bx lr"
        jump = leave if following is None else data.draw(st.sampled_from(jumps))
        source.append(f'.section .f{number}, "ax"; function f{number}; {mix.format(number + 1)}')
        source.append(jump.replace("NEXT", f"f{following}"))
        expected = expected << 3 | number + 1
    for number in sorted(order):
        script.append(f".f{number} {address:#x} : {{ *(.f{number}) }}")
        address += data.draw(st.sampled_from([256, MIB, reach])) + 4 * data.draw(st.integers(-8, 8))
    assemble(core, "\n".join(source))
    write("x.ld", f"SECTIONS {{ {' '.join(script)} }}")
    assert call(core, link("a.o", "-Tx.ld"), f"f{order[0]}") == expected
