"""Code that is compiled with -fsplit-stack, and the ordinary code that it calls."""

import pytest
from linking import Elf, compile_, drive, ld
from support import run

# At some depth a piece of stack is nearly full, and `fill` would run off its end.
SPLIT = """
void fill(int);
int alone(int n) { return n ? alone(n - 1) + alone(n / 2) : 1; }
int down(int n) {
    volatile char frame[FRAME];
    frame[0] = 1;
    fill(n);
    return n ? down(n - 1) + frame[0] : 0;
}
int main(void) { return down(20000) != 20000; }"""
ORDINARY = (
    "void fill(int n) { volatile char b[12000]; for (int i = 0; i < 12000; i += 8) b[i] = n; }"
)
I386 = "i686-linux-gnu-gcc-12"


def objects(*flags, frame=100, compiler="gcc"):
    split = compile_("a.c", SPLIT, "-fsplit-stack", f"-DFRAME={frame}", *flags, compiler=compiler)
    return split, compile_("b.c", ORDINARY, "-O1", compiler=compiler)


@pytest.mark.parametrize("frame", [100, 1000])
@pytest.mark.parametrize(
    ("compiler", "flag"), [("gcc", "-O1"), ("gcc", "-fcf-protection"), ("clang-22", "-O1")]
)
def test_an_ordinary_callee_has_room(compiler, flag, frame):
    drive(*objects(flag, frame=frame, compiler=compiler), "-fsplit-stack", "-Wl,--gc-sections")
    run("./out")


@pytest.mark.parametrize("frame", [100, 1000])
def test_on_i386(frame):
    drive(*objects(frame=frame, compiler=I386), "-fsplit-stack", "-static", compiler=I386)
    run("qemu-i386", "./out")


def test_only_callers_of_ordinary_code_change_and_a_partial_link_keeps_that_open():
    split, ordinary = objects()
    ld("-r", split, "-o", "partial.o")
    drive("partial.o", ordinary, "-fsplit-stack")
    run("./out")
    starts = [Elf().read(Elf().address(name), 1) for name in ("alone", "main", "down")]
    assert starts == [b"\x64", b"\x64", b"\xf9"]  # The prefix for %fs, and `stc`.


def test_a_partial_link_may_not_mix_the_two():
    assert "b.o: -r cannot join this code to that of a.o" in ld("-r", *objects(), status=1).stderr


def test_a_check_that_cannot_be_enlarged_is_refused():
    refusal = drive(*objects("-mcmodel=large", "-fno-pic"), "-fsplit-stack", "-no-pie", status=1)
    assert "a.o: down calls code that has no split stack" in refusal.stderr
