from pathlib import Path

import pytest
from linking import Elf, write
from support import run
from targets.riscv.tools import GNU_LD, assemble, link

import fitlink
from fitlink import LinkError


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


def built_for(*architectures):
    return [
        assemble(f'.attribute arch, "{each}"\nnop', name=name, extensions="i", assembler="llvm")
        for name, each in zip("abc", architectures, strict=False)
    ]


@pytest.mark.parametrize(
    ("architectures", "words"),
    [
        ("rv32if rv32i_zfinx", "f (in a.o) and zfinx (in b.o)"),
        ("rv32i_zdinx rv32ifd", "f (in b.o) and zfinx (in a.o)"),
        ("rv32ifdc rv32i_zca_zcmp", "zcmp (in b.o)"),
        ("rv32ifd_zcd rv32i_zcmt", "zcmt (in b.o)"),
        ("rv32ic rv32ifd rv32i_zcmp", "c (in a.o) with d (in b.o) and zcmp (in c.o)"),
        ("rv32ifc rv32i_zclsd", "zclsd (in b.o)"),
        ("rv32i_zcb rv32i_xwchc", "xwchc (in b.o)"),
        ("rv32i_zcmp rv32i_xqccmp", "xqccmp (in b.o)"),
    ],
)
def test_extensions_that_no_core_has_together(architectures, words):
    objects = built_for(*architectures.split())
    for kind in ([], ["-r"]):
        with pytest.raises(LinkError) as failure:
            link(objects, None, *kind)
        assert words in str(failure.value)


def test_zcmp_goes_with_c_where_there_is_no_d():
    link(built_for("rv32imafc", "rv32i_zcmp"), None, "-o", "out")
    assert "_zcmp1p0" in attributes("out")


@pytest.mark.parametrize(
    "attribute", ["18, 1", '19, "new"', "130, 1", "32768, 1", "6, 2", "14, 4", "16, 2048"]
)
def test_an_unknown_attribute_is_refused(attribute):
    tag = attribute.split(",")[0]
    with pytest.raises(LinkError, match=rf"a\.o: its build attribute {tag} is"):
        link([assemble(f".attribute {attribute}", assembler="llvm")])


def test_an_unknown_optional_attribute_is_left_out():
    link(pair(".attribute 64, 1", '.attribute 195, "new"'), None, "-o", "out")
    assert ("Tag_RISCV_arch" in attributes("out"), "unknown" in attributes("out")) == (True, False)


def test_the_architecture_matches_the_elf_class():
    data = Path(assemble("nop")).read_bytes().replace(b"rv32", b"rv64")
    with pytest.raises(LinkError, match="its code is for rv64"):
        link([data])


@pytest.mark.parametrize(("options", "kept"), [(["-r"], 3), (["-Ttext=0"], 3), (["-shared"], 2)])
def test_features_are_kept_where_the_linker_upholds_them(options, kept):
    note = '.section .note.gnu.property, "a", @note; .word 4, 12, 5, 0x554e47, 0xc0000000, 4, 0x13'
    linked = fitlink.link([assemble(note)], args=[*options, "-e0"])
    assert Elf(linked.image).sections[".note.gnu.property"].data()[24] == kept
    assert [each.code for each in linked.warnings] == ["unknown-property"]


def test_word_sizes_do_not_mix():
    with pytest.raises(LinkError, match=r"b\.o: built for 64-bit RISC-V, but a\.o is for 32-bit"):
        link([assemble("nop", 32), assemble("nop", 64, name="b")])
