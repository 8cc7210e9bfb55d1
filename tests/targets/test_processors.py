"""What is the same on every processor: unknown flags, and references to dropped code."""

from pathlib import Path

import pytest
from linking import Elf, write
from support import run
from targets.aie import peano

import fitlink

TRIPLES = ["x86_64", "i386", "aarch64", "thumbv7m-none-eabi", "riscv32", "riscv64"]


def assemble(triple, source):
    run(
        "llvm-mc-22", f"-triple={triple}", "-filetype=obj", write("a.s", source + "\n"), "-o", "a.o"
    )
    return "a.o"


def with_flag(data, flag):
    at = 36 if data[4] == 1 else 48
    flags = int.from_bytes(data[at : at + 4], "little") | flag
    return data[:at] + flags.to_bytes(4, "little") + data[at + 4 :]


@pytest.mark.parametrize("triple", [*TRIPLES, "amdgcn-amd-amdhsa", "aie"])
def test_an_unknown_flag_in_the_header_is_refused(triple):
    is_aie = triple == "aie"
    data = peano.build([peano.function("f")]) if is_aie else Path(assemble(triple, "")).read_bytes()
    fitlink.link([data], args=["-r"])
    with pytest.raises(fitlink.LinkError, match="<input 0>: its header has the flags 0x10000 "):
        fitlink.link([with_flag(data, 0x10000)], args=["-r"])


def test_a_librarys_flags_count_too():
    library = fitlink.link([assemble("riscv64", "")], shared=True).image
    with pytest.raises(fitlink.LinkError, match=r"b\.so: its header has the flags 0x40 "):
        fitlink.link(["a.o", write("b.so", with_flag(bytes(library), 0x40))], shared=True)


@pytest.mark.parametrize("triple", TRIPLES)
@pytest.mark.parametrize(
    "choices",
    [
        [".debug_info=0xfffff"],
        [".debug_*=0xffffffffffffffff", ".debug_loc=7"],
        [".debug_info=5", ".debug_[il]*=6"],
    ],
)
def test_references_to_dropped_code_take_the_chosen_value(triple, choices):
    word = ".quad" if triple.endswith("64") else ".long"
    names = [".debug_info", ".debug_loc", ".debug_ranges"]
    source = '.globl _start\n_start: nop\n.section .text.unused, "ax"\nunused: nop\n'
    source += "".join(f".section {name}\n{word} unused + 8, _start\n" for name in names)
    arguments = [assemble(triple, source), "--gc-sections", "-Ttext=0x800000"]
    arguments += [f"-zdead-reloc-in-nonalloc={each}" for each in choices]
    run("ld.lld-22", *arguments, "-o", "out")
    ours, theirs = Elf(fitlink.link(args=arguments).image), Elf()
    for name in names:
        assert ours.sections[name].data() == theirs.sections[name].data()


def test_the_chosen_value_is_cut_to_its_field():
    source = '.section .text.unused, "ax"\nunused: nop\n.section .debug_info\n.long unused'
    options = ["-e0", "--gc-sections", "-zdead-reloc-in-nonalloc=*=0xffffffffffffffff"]
    assert (
        fitlink.link([assemble("x86_64", source)], args=options).read(".debug_info") == b"\xff" * 4
    )


@pytest.mark.parametrize("choice", [".debug_info", ".debug_info=x", "a=-1", f"a={2**64}"])
def test_a_bad_choice(choice):
    with pytest.raises(fitlink.LinkError, match="bad option -z"):
        fitlink.link(args=["-z", f"dead-reloc-in-nonalloc={choice}"])
