"""-r and --emit-relocs on every processor, against what a link of the same objects gives."""

import random

import pytest
from linking import Elf, compile_, write
from support import run

import fitlink

# The compiler and its flags, and the linker that judges.
TARGETS = {
    "x86-64": (["gcc", "-fno-pic"], "ld"),
    "aarch64": (["aarch64-linux-gnu-gcc-12", "-fno-pic"], "aarch64-linux-gnu-ld"),
    "cortex-m": (["arm-none-eabi-gcc", "-mcpu=cortex-m3"], "arm-none-eabi-ld"),
    "riscv32": (["riscv64-unknown-elf-gcc", "-march=rv32imac", "-mabi=ilp32"], "ld.lld-22"),
    "riscv64": (["riscv64-unknown-elf-gcc", "-mcmodel=medany"], "riscv64-unknown-elf-ld"),
    "amdgpu": (
        ["clang-22", "--target=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-nogpulib"],
        "ld.lld-22",
    ),
}
SCRIPT = """SECTIONS {
    .text 0x10000 : { *(SORT(.text*)) } .rodata : { *(SORT(.rodata*)) *(SORT(.srodata*)) }
    .ARM.exidx : { *(.ARM.exidx*) } .data 0x40000 : { *(SORT(.data*)) *(SORT(.sdata*)) }
    .bss : { *(SORT(.bss*)) *(SORT(.sbss*)) } /DISCARD/ : { *(.note*) *(.eh_frame) } }"""
UNIT = """
static int table_N[4] = {1, 2, 3, N}; static int *pointer_N = table_N + 2; static int zeros_N[9];
int other(int); int f_0(int), f_1(int), f_2(int);
__attribute__((noinline)) static int helper_N(int i) { return pointer_N++[i] + zeros_N[i]++; }
int f_N(int i) {
    switch (i) { case 0: return f_0(7); case 1: return helper_N(5); case 2: return f_1(i) + 1;
                 case 3: return f_2(i) * 3; case 4: return 44; case 5: return helper_N(i) - 9; }
    return 0;
}
"""


def build(target, name, source, *flags):
    compiler, *own = TARGETS[target][0]
    return compile_(name, source, *own, *flags, compiler=compiler)


def judged(target, *objects):
    run(TARGETS[target][1], *objects, "-T", write("final.ld", SCRIPT), "-e", "0", "-o", "out")
    return Elf()


def image(elf):
    loaded = (each for each in elf.sections.values() if each["sh_flags"] & 2)
    return {each.name: (each["sh_addr"], each.data()) for each in loaded}


def units(target, *flags):
    sources = [UNIT.replace("_N", f"_{i}").replace(" N}", f" {i}}}") for i in range(3)]
    return [build(target, f"{i}.c", text, "-O1", "-g", *flags) for i, text in enumerate(sources)]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("split", [False, True])
def test_the_final_image_is_the_same(target, split):
    flags = ["-ffunction-sections", "-fdata-sections"] * split
    flags += ["-funwind-tables"] * (target == "cortex-m")
    objects = units(target, *flags, "-fvisibility=hidden")
    helpers = build(
        target,
        "abi.s",
        ".globl __aeabi_unwind_cpp_pr0, __aeabi_unwind_cpp_pr1\n"
        "__aeabi_unwind_cpp_pr0 = 0; __aeabi_unwind_cpp_pr1 = 0".replace("; ", "\n"),
    )
    direct = judged(target, *objects, helpers)
    addresses = [f"{direct.address(f'f_{i}') & ~1:#x}" for i in range(3)]
    lines = run("llvm-addr2line-22", "-e", "out", "-f", *addresses).stdout
    fitlink.link(objects, args=["-r"], output="joined.o")
    assert Elf("joined.o").file["e_flags"] == direct.file["e_flags"]
    assert image(judged(target, "joined.o", helpers)) == image(direct)
    assert run("llvm-addr2line-22", "-e", "out", "-f", *addresses).stdout == lines
    assert "2.c" in lines


def test_an_addend_that_its_instruction_cannot_hold():
    """Joined, the label is 64 KiB into its section, and MOVW has 16 bits for an addend."""
    head = ".syntax unified\n.thumb\n"
    a = build("cortex-m", "a.s", head + ".data\n.zero 0x10000\n.text\n.zero 0x1000")
    b = build(
        "cortex-m",
        "b.s",
        head
        + """.data; .word 0, 0; .text; nop; here: bx lr; .section .text.user, "ax"
        .reloc ., R_ARM_THM_MOVW_ABS_NC, .data; movw r0, #4
        .reloc ., R_ARM_THM_MOVT_ABS, .data; movt r0, #4
        bl here; b.w here; .word .data + 4""",
    )
    direct = image(judged("cortex-m", a, b))
    fitlink.link([a, b], args=["-r"], output="joined.o")
    assert ".rel.text.user" in Elf("joined.o").sections
    assert image(judged("cortex-m", "joined.o")) == direct


def test_an_unwind_index_follows_the_code_that_a_script_moves():
    function = '.section .text.{0}, "ax"; .globl {0}; .fnstart; {0}: nop; .pad #{1}; .fnend'
    source = ".thumb; .globl __aeabi_unwind_cpp_pr0; __aeabi_unwind_cpp_pr0 = 0\n"
    a = build(
        "cortex-m",
        "a.s",
        source + "\n".join(function.format(*each) for each in [("z", 8), ("y", 16), ("x", 24)]),
    )
    direct = image(judged("cortex-m", a))
    script = b"SECTIONS { .text 0 : { *(SORT(.text.*)) } }"
    fitlink.link([a], args=["-r"], script=script, output="joined.o")
    assert image(judged("cortex-m", "joined.o")) == direct


def test_relaxation_cannot_misalign_code_that_was_joined():
    a = build("riscv32", "a.s", ".globl f; f: call f; call f; call f")
    b = build("riscv32", "b.s", ".option norelax; .balign 16; .globl handler; handler: ret")
    fitlink.link([a, b], args=["-r"], output="joined.o")
    assert judged("riscv32", "joined.o").address("handler") == 0x10010


def generated(chance, target):
    """Files of tagged words, and of pointers to them that are preceded by the tag to expect."""
    mark = "%" if target == "cortex-m" else "@"
    tags = iter(range(1000, 9999))
    names = [f"g{i}" for i in range(6)]
    owners = {name: chance.randrange(3) for name in names}
    values = {name: next(tags) for name in [*names, "inline"]}
    for number in range(3):
        lines, own = [], {f"l{i}": next(tags) for i in range(3)} | {".Lm": next(tags)}
        defined = {name: values[name] for name in names if owners[name] == number}
        for name in chance.sample(names, 2):
            if name not in defined:
                defined[name] = 0
                lines.append(f".weak {name}")
        for name, tag in chance.sample(list((own | defined).items()), len(own) + len(defined)):
            lines.append(f'.section .data.{chance.choice("abc")}, "aw"')
            lines.append(f".balign {chance.choice([4, 8, 64])}; .zero {chance.choice([0, 4, 300])}")
            lines.append(f".globl {name}" * bool(name in names and tag))
            lines.append(f"{name}: .long {tag}")
        lines.append(f'.section .data.inline, "awG", {mark}progbits, inline, comdat')
        lines.append(f".balign 4; .weak inline; inline: .long {values['inline']}")
        lines.append(f'.section .rodata.str, "aMS", {mark}progbits, 1')
        for i in range(3):
            text = chance.choice(["abc", "abd", "xyz"])
            own[f".Ls{i}"] = int.from_bytes(text.encode(), "little")
            lines.append(f'.Ls{i}: .string "{text}"')
        lines.append('.section .rodata.pointers, "a"; .balign 4')
        for name, tag in (own | values).items():
            addend = 0 if name.startswith(".Ls") else chance.choice([0, -4, 9])
            base = chance.choice(["", "- ."]) if not name.startswith(".Ls") else ""
            lines.append(f".long {tag}, {addend}, {int(bool(base))}, {name} + {addend} {base}")
        yield build(target, f"{number}.s", "\n".join(lines))


@pytest.mark.parametrize("target", ["x86-64", "cortex-m", "riscv32", "aarch64"])
@pytest.mark.parametrize("seed", range(4))
def test_generated_pointers_still_find_their_words(target, seed):
    chance = random.Random(seed)
    objects = list(generated(chance, target))
    script = chance.choice([None, b"SECTIONS { .data 0x50 : { *(.data.c) LONG(1) *(.data.a) } }"])
    options = ["-r", *chance.choice([[], ["-x"], ["-X"]])]
    fitlink.link(objects[:2], args=options, script=script, output="inner.o")
    fitlink.link([objects[2], "inner.o"], args=options, output="joined.o")
    final = SCRIPT.replace(".rodata :", ".pointers : { *(.rodata.pointers) } .rodata :")
    run(TARGETS[target][1], "joined.o", "-T", write("final.ld", final), "-e", "0", "-o", "out")
    elf = Elf()
    table = elf.sections[".pointers"]
    words = memoryview(table.data()).cast("i")
    assert len(words) == 3 * 14 * 4
    for row in range(0, len(words), 4):
        tag, addend, relative, pointer = words[row : row + 4]
        address = pointer - addend + relative * (table["sh_addr"] + 4 * row + 12)
        assert int.from_bytes(elf.read(address, 4), "little") == tag


def emitted(elf):
    """Each relocation of loaded code and data: its place, its type and where it points."""
    symbols = list(elf.sections[".symtab"].iter_symbols())
    return sorted(
        (
            row["r_offset"],
            row["r_info_type"],
            symbols[row["r_info_sym"]]["st_value"] + row.entry.get("r_addend", 0),
        )
        for section in elf.file.iter_sections()
        if section.name.startswith(".rel")
        and elf.file.get_section(section["sh_info"])["sh_flags"] & 2
        for row in section.iter_relocations()
    )


@pytest.mark.parametrize("target", ["x86-64", "aarch64", "cortex-m", "amdgpu"])
def test_emitted_relocations_are_those_that_lld_emits(target):
    objects = units(target, "-ffunction-sections", "-fdata-sections", "-fvisibility=hidden")
    arguments = [*objects, "-T", write("final.ld", SCRIPT), "-e", "0"]
    arguments += ["-shared"] * (target == "amdgpu")
    run("ld.lld-22", *arguments, "--emit-relocs", "-o", "theirs")
    ours = Elf(fitlink.link(args=[*arguments, "--emit-relocs"]).image)
    assert image(ours) == image(Elf(fitlink.link(args=arguments).image))
    if target == "amdgpu":  # The loader's tables come first, and are not the same.
        assert [row[1] for row in emitted(ours)] == [row[1] for row in emitted(Elf("theirs"))]
    else:
        assert emitted(ours) == emitted(Elf("theirs")) != []


def test_emitted_relocations_follow_relaxation_and_merging():
    source = """.globl f; f: call g; call g; .reloc ., R_RISCV_32, .text + 16; .word 0; g: ret
        .section .rodata.str, "aMS", @progbits, 1; .string "same"; .Ltext: .string "same"
        .data; .word .Ltext, g"""
    arguments = [build("riscv32", "a.s", source), "-T", write("final.ld", SCRIPT), "-q"]
    elf = Elf(fitlink.link(args=arguments).image)
    jump, word, g = 45, 1, elf.address("g")
    assert emitted(elf) == [
        (0x10000, jump, g),
        (0x10002, jump, g),
        (0x10004, word, 0x10004),
        (0x40000, word, elf.sections[".rodata"]["sh_addr"]),
        (0x40004, word, g),
    ]
    with pytest.raises(fitlink.LinkError, match="--emit-relocs needs the symbols"):
        fitlink.link(args=[*arguments, "-s"])
