"""AArch64's build attributes, and the values of Arm's that are refused."""

from pathlib import Path

import pytest
from linking import write
from support import run
from targets.arm.machines import AARCH64, assemble, link, oracle, refusal
from targets.arm.test_aarch64 import features, marked

M4 = "cortex-m4"


def stating(bits):
    tags = "".join(f".aeabi_attribute {tag}, {bits >> tag & 1}\n" for tag in range(4))
    return ".aeabi_subsection aeabi_feature_and_bits, optional, uleb128\n" + tags


def aarch64(source, name="a"):
    return assemble(AARCH64, source + "\nbl other", name, llvm=True)


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        (stating(7), stating(7), 7),
        (stating(7), marked(5), 5),
        (marked(3), stating(6), 2),
        (stating(5) + marked(5), stating(1), 1),
        (stating(7), "", 0),
    ],
)
def test_aarch64_attributes_count_as_properties(left, right, expected):
    objects = aarch64(left), aarch64(right, "b")
    ours, theirs = link(*objects, "-shared"), oracle("lld", *objects, "-shared")
    assert features(ours) == features(theirs) == expected
    assert len(ours.tags("DT_AARCH64_BTI_PLT")) == expected & 1
    link(*objects, "-r", "-ojoined.o")
    assert features(oracle("lld", "joined.o", "-shared")) == expected


def test_the_loader_finds_properties_among_other_notes():
    other = '.section .note.other, "a", %note; .word 0, 0, 0; .text\n'
    script = "SECTIONS { .notes 0x10000 : { *(.note.other) *(.note.*) } .text : { *(.text) } }"
    name = aarch64(stating(1) + other + "other:")
    [segment] = link(name, "-T", write("a.ld", script)).segments_of("PT_GNU_PROPERTY")
    assert (segment["p_vaddr"], segment["p_align"]) == (0x10010, 8)
    assert segment.data() == link(name).sections[".note.gnu.property"].data()


def test_bti_in_an_attribute_satisfies_the_report():
    objects = aarch64(stating(1)), aarch64(stating(6), "b")
    assert refusal(*objects, "-shared", "-zbti-report=error").place == "b.o"


def test_a_feature_with_no_name_yet_is_merged_like_the_others():
    assert features(link(aarch64(stating(9)), aarch64(marked(8), "b"), "-shared")) == 8


PAUTH = ".aeabi_subsection aeabi_pauthabi, required, uleb128\n.aeabi_attribute "


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (stating(1) + marked(3), "features 0x1, but its property note 0x3"),
        (PAUTH + "1, 0x10000002", "PAuth"),
        (PAUTH + "3, 1", "PAuth"),
        (
            ".aeabi_subsection anon_new, required, uleb128\n.aeabi_attribute 1, 1",
            "require anon_new",
        ),
    ],
)
def test_aarch64_attributes_that_are_refused(source, words):
    problem = refusal(aarch64(source), "-shared")
    assert (problem.place, words in problem.message) == ("a.o", True)


@pytest.mark.parametrize(
    "source",
    [PAUTH + "1, 0", '.aeabi_subsection anon_new, optional, ntbs\n.aeabi_attribute 1, "x"'],
)
def test_aarch64_attributes_that_ask_for_nothing(source):
    assert features(link(aarch64(f"{source}\n{stating(1)}"), "-shared")) == 1


@pytest.mark.parametrize("core", [AARCH64, M4])
@pytest.mark.parametrize(("data", "words"), [(b"B", "format 0x42"), (b"A\xff\0\0\0", "cut short")])
def test_attributes_that_cannot_be_read(core, data, words):
    name = aarch64(stating(1)) if core == AARCH64 else assemble(core, "nop")
    run("llvm-objcopy-22", f"--update-section=.ARM.attributes={write('data', data)}", name)
    assert words in refusal(name, "-r").message


def arm(attribute, name="a"):
    return assemble(M4, f".eabi_attribute {attribute}\nnop", name)


@pytest.mark.parametrize(
    "attribute", ["40, 1", '63, "new"', "130, 1", "6, 23", "10, 9", "28, 4", '32, 1, "ARM"']
)
def test_an_unknown_arm_attribute_is_refused(attribute):
    problem = refusal(arm(attribute))
    assert f"its build attribute {attribute.split(',')[0]} is" in problem.message
    link("a.o", "--no-warn-mismatch")


@pytest.mark.parametrize("attribute", ["100, 1", '193, "new"', "74, 9", '32, 1, "gnu"'])
def test_an_optional_arm_attribute_passes(attribute):
    link(arm(attribute), "-oout")
    listed = run("arm-none-eabi-readelf", "-A", "out").stdout
    assert ("v7E-M" in listed, "unknown" in listed, "BTI" in listed) == (True, False, False)


@pytest.mark.parametrize(
    ("attribute", "words"),
    [
        ("14, 1", "static base in r9"),
        ("29, 1", "WMMX"),
        ("7, 83", "A or R profile"),
        ("6, 14; .eabi_attribute 7, 0", "A profile"),
    ],
)
def test_arm_attributes_that_conflict_are_an_error_as_in_gnu_ld(attribute, words):
    objects = assemble(M4, "nop"), arm(attribute, "b")
    assert words in refusal(*objects).message
    link(*objects, "--no-warn-mismatch")


@pytest.mark.parametrize(
    ("offset", "value", "words"), [(39, 0, "version 0"), (39, 6, "version 6"), (7, 65, "OS ABI 65")]
)
def test_arm_code_must_follow_the_eabi(offset, value, words):
    def changed(source):
        data = bytearray(Path(assemble(M4, source)).read_bytes())
        data[offset] = value
        return write("a.o", bytes(data))

    assert words in refusal(changed("nop")).message
    link(changed(".data; .word 1"))


def test_a32_code_is_refused_without_its_attributes_too():
    assemble(M4, ".cpu cortex-a7; .arm; function b; bx lr", "b")
    run("arm-none-eabi-objcopy", "-R.ARM.attributes", "b.o")
    assert "b is A32 code" in refusal(assemble(M4, "bl b"), "b.o").message
