"""The bits of A32's relocations against another linker's, and their ranges."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from linking import Elf, write
from support import run
from targets.arm.machines import assemble, call, link, oracle, refusal, veneers

import fitlink

A9, PLACE = "cortex-a9", 0x4000_0000


def at(distance):
    return ["a.o", f"-Ttext={PLACE:x}", f"--defsym=target={PLACE + distance:#x}", "-e0"]


def text(elf):
    return elf.sections[".text"].data()


@pytest.mark.parametrize("branch", ["b", "bl", "bleq"])
def test_a_branch_reaches_32_mib(branch):
    assemble(A9, f".arm; {branch} target")
    least, greatest = 8 - (1 << 25), 4 + (1 << 25)
    for distance in (least, greatest):
        assert text(link(*at(distance))) == text(oracle("lld", *at(distance)))
    for distance in (least - 4, greatest + 4):
        assert len(veneers(link(*at(distance)))) == 1
    assert refusal(*at(2)).code == "misaligned"


@pytest.mark.parametrize(
    ("instruction", "greatest", "step"),
    [
        ("ldr r0, [pc, #:pc_g0:(target)]", 4095, 1),
        ("ldrh r0, [pc, #:pc_g0:(target)]", 255, 1),
        ("ldc p1, c0, [pc, #:pc_g0:(target)]", 1020, 4),
        ("add r0, pc, #:pc_g0:(target)", 256, 1),
    ],
)
def test_limits_of_offsets(instruction, greatest, step):
    assemble(A9, f".arm; {instruction}")
    for sign in (1, -1):
        arguments = at(sign * greatest)
        assert text(link(*arguments)) == text(oracle(A9, *arguments))
        problem = refusal(*at(sign * (greatest + step)))
        assert (problem.code, problem.facts["value"]) == ("out-of-range", sign * (greatest + step))


GROUPS = """
    add r0, pc, #:pc_g0_nc:(target - 8); add r0, #:pc_g1_nc:(target - 4); add r0, #:pc_g2:(target)
    ldr r0, [r0, #:pc_g2:(target + 12)]; ldrsb r0, [r0, #:pc_g2:(target + 16)]
    ldc p1, c0, [r0, #:pc_g2:(target - 20)]
    movw r0, #:lower16:target - 5; movt r0, #:upper16:target + 300
    movw r0, #:lower16:target - .; movt r0, #:upper16:target - .
"""


@settings(max_examples=25)
@given(st.integers(-(1 << 21), 1 << 21))
def test_groups_and_moves_are_gnu_ld_s(words):
    assemble(A9, ".arm" + GROUPS)
    assert text(link(*at(4 * words))) == text(oracle(A9, *at(4 * words)))


def test_groups_survive_a_partial_link():
    load = "add r0, pc, #:pc_g0_nc:(x - 8); add r0, #:pc_g1_nc:(x - 4); ldr r0, [r0, #:pc_g2:(x)]"
    assemble(A9, ".data; .space 0x12344", "b")
    assemble(A9, f".arm; function _start; {load}; bx lr; .data; x: .word 77")
    write("c.o", bytes(fitlink.link(args=["-r", "b.o", "a.o"]).image))
    assert call(A9, link("c.o", "-Tdata=7654320")) == 77


def test_offsets_from_the_static_base():
    groups = "add r0, r9, #:sb_g0_nc:(x); add r0, #:sb_g1:(x); ldr r0, [r0, #:sb_g1:(x)]"
    assemble(A9, f".arm; {groups}; ldrh r0, [r0, #:sb_g1:(x)]; .data; .space 0x1234; x: .word 0")
    assert text(link("a.o")) == text(oracle(A9, "a.o"))


def test_branch_futures_are_gnu_ld_s():
    futures = "bf 1f, target; bfl 1f, target; bfcsel 1f, target, 2f, eq; nop; 1: nop; 2: nop"
    run(
        "arm-none-eabi-as",
        "-march=armv8.1-m.main",
        write("a.s", f".syntax unified; .thumb; {futures}\n"),
    )
    for distance in (-2000, 0x776):
        arguments = ["a.out", *at(distance)[1:]]
        assert text(link(*arguments)) == text(oracle(A9, *arguments))


@pytest.mark.parametrize(
    "options",
    [
        ["--target1-rel", "--target2=abs"],
        ["--target1-abs", "--target2=rel"],
        ["-m", "armelf"],
        ["-m", "armelf_linux_eabi"],
    ],
)
def test_the_platform_s_two_types(options):
    assemble(A9, ".word target(target1), target(target2)")
    elf = link(*at(0x100), *options)
    first, second = (int.from_bytes(text(elf)[i : i + 4], "little") for i in (0, 4))
    assert first == (0x100 if "--target1-rel" in options else PLACE + 0x100)
    if "armelf_linux_eabi" in options:
        assert elf.read(PLACE + 4 + second, 4) == (PLACE + 0x100).to_bytes(4, "little")
    else:
        assert second == (PLACE + 0x100 if "--target2=abs" in options else 0xFC)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("arm7tdmi", "arm926ej-s"),
        ("mpcore", "arm1176jzf-s"),
        ("arm926ej-s", "cortex-r5"),
        ("cortex-a7", "cortex-a9"),
        ("cortex-a9", "cortex-a53"),
        ("cortex-r5", "cortex-r52"),
    ],
)
def test_attributes_merge_as_gnu_ld_s(left, right):
    objects = assemble(left, "nop", "a"), assemble(right, "nop", "b")
    write("out", bytes(fitlink.link(args=[*objects, "-e0"]).image))
    assert Elf().file["e_flags"] == oracle(A9, *objects).file["e_flags"]
    assert run("readelf", "-A", "out").stdout == run("readelf", "-A", "oracle").stdout


def test_big_endian_objects_are_refused():
    run("arm-none-eabi-as", "-EB", write("a.s", "nop\n"), "-o", "a.o")
    run("arm-none-eabi-ar", "rcs", "a.a", "a.o")
    for inputs in (["a.o"], [assemble(A9, "nop", "b"), "--whole-archive", "a.a"]):
        problem = refusal(*inputs)
        assert "a.o" in problem.place
        assert "little-endian" in problem.message
