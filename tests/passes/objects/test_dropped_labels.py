"""Objects with enough labels in a lost COMDAT group that those come to share a row."""

from linking import Elf, compile_, ld

LABELS = 40_000


def copy(name, extra=""):
    lines = ['.section .text.f,"axG",@progbits,f,comdat', ".weak f", "f:"]
    lines += [f"label{n}: nop" for n in range(LABELS)]
    lines += ['.section .debug_aranges,""']
    lines += [f".reloc ., R_X86_64_64, label{n}; .quad 0" for n in range(0, LABELS, 1000)]
    lines += [f".text; own_{name}: nop", extra]
    return compile_(f"{name}.s", "\n".join(lines))


def test_debug_information_sees_them_as_dropped():
    objects = copy("a"), copy("b"), copy("c")
    ld(*objects, "-ef", "-o", "out")
    ours = Elf()
    words = memoryview(ours.sections[".debug_aranges"].data()).cast("Q").tolist()
    assert words[:40] == [ours.address("f") + n for n in range(0, LABELS, 1000)]
    assert words[40:] == [0] * 80
    assert ours.address("own_a") < ours.address("own_b") < ours.address("own_c")


def test_an_error_names_the_label_that_code_uses():
    uses = ".reloc ., R_X86_64_64, label7; .quad 0; .reloc ., R_X86_64_64, label9; .quad 0"
    said = ld(copy("a"), copy("b", uses), "-ef", status=1).stderr
    assert "label7 is in a section that was discarded" in said
    assert "label9 is in a section that was discarded" in said
