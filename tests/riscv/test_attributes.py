import pytest
from linking import write
from support import run

from fitlink import LinkError

from .tools import GNU_LD, assemble, link


def pair(first, second, *flags, **options):
    return [
        assemble(f"{first}\n.globl _start\n_start: nop", 32, name="a", extensions="i"),
        assemble(second, 32, *flags, name="b", **options),
    ]


def attributes(path):
    return run("readelf", "-A", path).stdout


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ('.attribute arch, "rv32ic_zbb"', '.attribute arch, "rv32ima_zicsr_zba"'),
        ('.attribute arch, "rv32i_xtheadba_svinval"', '.attribute arch, "rv32if_zve32x_zfh"'),
        (".attribute unaligned_access, 1", ".attribute stack_align, 16"),
    ],
)
def test_attributes_merge_as_in_gnu_ld(first, second):
    objects = pair(first, f"{second}\nnop")
    elf = link(objects, None, "-o", "out")
    run(GNU_LD, "-melf32lriscv", *objects, "-o", "peer")
    assert attributes("out") == attributes("peer")
    [segment] = elf.segments_of("PT_RISCV_ATTRIBUTES")
    assert segment.data() == elf.sections[".riscv.attributes"].data()


def test_the_later_version_of_an_extension_wins():
    objects = pair('.attribute arch, "rv32i2p1_a2p0"', '.attribute arch, "rv32i2p0_a2p1"')
    link(objects, None, "-o", "out")
    assert '"rv32i2p1_a2p1' in attributes("out")


def test_flags_add_up():
    assert link(pair("", "nop", extensions="ic_ztso")).file["e_flags"] == 0x11


@pytest.mark.parametrize(
    ("abi", "extensions"), [("ilp32f", "if"), ("ilp32d", "ifd"), ("ilp32e", "e")]
)
def test_calling_conventions_must_agree(abi, extensions):
    with pytest.raises(LinkError, match=rf"b\.o: built with the {abi} ABI, but a\.o has ilp32\b"):
        link(pair("", "nop", f"-mabi={abi}", extensions=extensions))


def test_a_library_must_agree_too():
    first, second = pair("", "nop", "-mabi=ilp32f", extensions="if")
    link([second], None, "-shared", "-o", "b.so")
    with pytest.raises(LinkError, match=r"b\.so: built with the ilp32f ABI"):
        link([first, "b.so"])


def test_data_has_no_calling_convention():
    code = assemble(".globl _start\n_start: nop", 32, "-mabi=ilp32d", extensions="ifd")
    blob = write("blob", "bytes")
    run("riscv64-unknown-elf-objcopy", "-Ibinary", "-Oelf32-littleriscv", blob, "blob.o")
    assert link(["blob.o", code]).file["e_flags"] == 4


@pytest.mark.parametrize(
    ("tag", "values", "message"),
    [
        (4, (16, 8), "a stack alignment of 8, but a.o has 16"),
        (14, (1, 3), "the atomic ABI A7, but a.o has A6C"),
        (16, (1, 2), "x3 as the shadow stack pointer, but a.o has the global pointer"),
    ],
)
def test_attributes_that_must_agree(tag, values, message):
    with pytest.raises(LinkError, match=f"b.o: built with {message}"):
        link(pair(*(f".attribute {tag}, {value}" for value in values)))


def test_one_atomic_abi_goes_with_both_others():
    link(pair(".attribute 14, 2", ".attribute 14, 3"), None, "-o", "out")
    assert "Tag_unknown_14: 3" in attributes("out")


def test_word_sizes_do_not_mix():
    with pytest.raises(LinkError, match=r"b\.o: built for 64-bit RISC-V, but a\.o is for 32-bit"):
        link([assemble("nop", 32), assemble("nop", 64, name="b")])
