"""Each decoder against `llvm-mc`, and the extensions that an image's attributes choose."""

from pathlib import Path

import pytest
from support import run

from fitlink import link, measure_stack
from stack.disassembler import PROFILES, compare, sample

# The profiles whose 16-bit encodings are all tried here. `benchmarks/decoders.py` tries each.
NARROW = ("armv8.1-m", "rv32-zcmp")
THUMB = """.syntax unified; .thumb
    .macro fn name; .global \\name; .thumb_func; \\name:; .endm
    fn deep; sub sp, #256; add sp, #256; bx lr
    fn start; """
RISCV = """.macro fn name; .global \\name; .type \\name, @function; \\name:; .endm
    fn deep; addi sp, sp, -256; addi sp, sp, 256; ret
    fn start; """
TABLE = '.section .riscv.jvt, "a"; .p2align 6; .fill 32, 4, 0; .word deep'
M55 = ("thumbv8.1m.main", "+mve.fp,+pacbti,+8msecext", THUMB + ".arch armv8.1-m.main\n")
CODE_SIZE = ("riscv32", "+zca,+zcmp,+zcmt", RISCV)
CASES = {
    "loop": (M55, "push {r4, lr}; wls lr, r0, 2f; 1: nop; le lr, 1b; pop {r4, pc}; 2: b 3f; "
             "3: bl deep; pop {r4, pc}", 264),
    "push in a loop": (M55, "dls lr, r0; 1: push {r0}; le lr, 1b; b .", None),
    "vector": (M55, "mov r0, sp; vstrw.32 q0, [r0, #-32]!; mov sp, r0; add sp, #32; bx lr", 32),
    "saved context": (M55, "vstr fpcxtns, [sp, #-4]!; vldr fpcxtns, [sp], #4; bx lr", 4),
    "signed return": (M55, "pacbti r12, lr, sp; push {r12, lr}; bl deep; pop {r12, lr}; "
                      "bxaut r12, lr, sp", 264),
    "reduction": (M55, "bl g; b .; fn g; mov r2, sp; vaddv.u32 r2, q0; mov sp, r2; bx lr", None),
    "block with both ways": (M55, "cmp r0, #0; itete ne; subne sp, #8; subeq sp, #24; "
                             "addne sp, #8; addeq sp, #24; bx lr", 24),
    "cset on an older core": (("thumbv7em", "", THUMB + ".arch armv7e-m\n"),
                              ".inst.w 0xea5f900f; bx lr", None),
    "push and pop": (CODE_SIZE, "cm.push {ra, s0-s2}, -48; call deep; cm.popret {ra, s0-s2}, 48",
                     304),
    "table call": (CODE_SIZE, f"cm.push {{ra}}, -16; cm.jalt 32; cm.popret {{ra}}, 16; {TABLE}",
                   272),
    "no table": (CODE_SIZE, "cm.jt 1", None),
    "push on a core without it": (("riscv32", "+c", RISCV), ".half 0xb842; ret", None),
    "the same bits as a store": (("riscv32", "+c,+d", RISCV), ".half 0xb842; ret", 0),
}  # fmt: skip


@pytest.mark.parametrize("name", PROFILES)
def test_decoder_agrees_with_llvm(name):
    profile = PROFILES[name]
    narrow = profile.narrow() if name in NARROW else ()
    result = compare(profile, [*narrow, *sample(profile, 3000, seed=0)])
    assert result.wrong == []
    assert result.agreed > 2 * result.unknown.total()


@pytest.mark.parametrize("name", CASES)
def test_extension(name):
    (triple, features, prelude), body, expected = CASES[name]
    if triple == M55[0]:
        prelude += "".join(f".arch_extension {one}\n" for one in ("mve.fp", "pacbti"))
    Path("a.s").write_text(prelude + body + "\n")
    options = [f"-triple={triple}", f"-mattr={features}", "--riscv-add-build-attributes"]
    run("llvm-mc-22", *options, "-filetype=obj", "a.s", "-o", "a.o")
    image = link(["a.o"], args=["-e", "start"]).image
    assert measure_stack(image)["start"].bytes == expected


SECURE = """.section .vectors, "a"; .word 0x20001000, start; .text
    fn service; fn __acle_se_service; push {r4, lr}; pop {r4, lr}; %s"""


@pytest.mark.parametrize(
    ("start", "leave", "total"),
    [
        ("b .", "bxns lr", 76 + 76 + 8),
        ("vmov s0, r0; b .", "bxns lr", 212 + 212 + 8),
        ("blxns r0; b .", "bxns lr", 8 + 76 + 76 + 8),
        # The second half of this store is the encoding of `bxns r0`.
        ("b .", "strd r4, r7, [r0, #16]; bx lr", 36 + 8),
    ],
)
def test_secure_state_has_larger_frames(start, leave, total):
    prelude = THUMB.replace("fn deep; sub sp, #256; add sp, #256; bx lr", "")
    Path("a.s").write_text(f"{prelude}{start}\n{SECURE % leave}\n")
    run("arm-none-eabi-as", "-mcpu=cortex-m33", "-mfpu=fpv5-sp-d16", "a.s", "-o", "a.o")
    script = b"ENTRY(start) SECTIONS { .text 0 : { *(.vectors) *(.text) } .gnu.sgstubs 4K : {} }"
    assert measure_stack(link(["a.o"], script=script).image).total == total
