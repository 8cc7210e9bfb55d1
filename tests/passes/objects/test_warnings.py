"""What a link says about the stack, and the warnings that inputs carry."""

import pytest
from linking import Elf, compile_, drive, ld, write
from support import run

NOTE = '.section .note.GNU-stack, "", %progbits\n'
RISKY = NOTE + '.text; .globl risky; risky: ret; .section .gnu.warning.risky; .asciz "think twice"'
START = ".text; .globl _start; _start: nop\n"


@pytest.mark.parametrize("through", ["risky.o", "risky.a", "./risky.so", "joined.o"])
def test_a_warning_is_shown_for_each_user_of_its_symbol(through):
    compile_("risky.s", RISKY)
    run("ar", "rc", "risky.a", "risky.o")
    assert not ld("-shared", "risky.o", "-o", "risky.so").stderr
    assert not ld("-r", "risky.o", "-o", "joined.o").stderr
    user = compile_("user.s", NOTE + START + "call risky")
    other = compile_("other.s", NOTE + START)
    said = ld(user, through, "-o", "out").stderr
    assert said.count("user.o: think twice") == 1
    assert ".gnu.warning.risky" not in Elf().sections
    assert not ld(other, through, "-o", "out").stderr
    ld(user, through, "--fatal-warnings", "-o", "out", status=1)


def test_glibcs_warning_is_not_about_our_own_definition():
    main = compile_("main.c", "char *tmpnam(char *); int main() { return !tmpnam(0); }")
    assert "mkstemp" in drive(main).stderr
    assert not drive(main, compile_("own.c", "char *tmpnam(char *s) { return s; }")).stderr


def test_a_plain_warning_is_shown_when_its_object_is_linked():
    path = compile_("a.s", START + '.section .gnu.warning; .asciz "obsolete"')
    assert "a.o: obsolete" in ld(path, "-o", "out").stderr


def stack_flags():
    return Elf().segments_of("PT_GNU_STACK")[0]["p_flags"]


def test_an_executable_stack_is_announced():
    path = compile_("a.s", START + NOTE + '.section .note.GNU-stack, "x", %progbits, unique, 1')
    for kind in ("-static", "-shared"):
        assert "a.o: this object makes the stack executable" in ld(kind, path, "-o", "out").stderr
        assert stack_flags() == 7
    for option, flags in {"--no-warn-execstack": 7, "-zexecstack": 7, "-znoexecstack": 6}.items():
        assert not ld(option, path, "-o", "out").stderr
        assert stack_flags() == flags


def test_a_missing_note_is_reported_where_gnu_ld_would_act_on_it():
    objects = compile_("a.s", START + NOTE), compile_("b.s", "nop")
    for kind in ("-r", "-static", "-shared"):
        assert "b.o: this object has no .note.GNU-stack" in ld(kind, *objects, "-o", "out").stderr
    assert stack_flags() == 6
    ld("--error-execstack", *objects, "-o", "out", status=1)
    script = write("a.ld", "SECTIONS { .text 1M : { *(.text) } }")
    for option in ("--no-warn-execstack", "-zexecstack", "-znoexecstack", f"-T{script}"):
        assert not ld(option, *objects, "-o", "out").stderr
    assert not ld(compile_("alone.s", START), "-o", "out").stderr


@pytest.mark.parametrize("prefix", ["arm-none-eabi", "riscv64-unknown-elf", "aarch64-linux-gnu"])
def test_other_processors_need_no_note(prefix):
    flags = ["-mcpu=cortex-m3", "-mthumb"] if prefix == "arm-none-eabi" else []
    run(f"{prefix}-as", *flags, "-o", "a.o", input=START + NOTE)
    run(f"{prefix}-as", *flags, "-o", "b.o", input="nop\n")
    assert not ld("a.o", "b.o", "-o", "out").stderr
