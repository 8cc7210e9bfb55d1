"""The libraries that objects name with `#pragma comment(lib, ...)`."""

import pytest
from linking import Elf, compile_, drive, ld
from support import run

MAIN = "int extra(void); int main(void) { return extra() != 4; }"


def naming(library, name, source, *flags):
    source = f'#pragma comment(lib, "{library}")\n{source}'
    return compile_(name, source, "-fPIC", *flags, compiler="clang-22")


def archive(path, member):
    run("ar", "rc", path, member)


@pytest.mark.parametrize("name", ["extra", "libextra.a", "lib/libextra.a"])
def test_a_library_is_found_by_its_name_or_its_path(name):
    archive("lib/libextra.a", compile_("lib/extra.c", "int extra(void) { return 4; }"))
    drive(naming(name, "a.c", MAIN), "-Llib")
    run("./out")
    assert ".deplibs" not in Elf().sections
    refusal = drive("a.o", "-Llib", "-Wl,--no-dependent-libraries", status=1)
    assert "undefined" in refusal.stderr


def test_members_name_more_libraries_but_only_if_they_are_used():
    source = "double cbrt(double); volatile double x = 64; int extra(void) { return cbrt(x) + .5; }"
    archive("libextra.a", naming("m", "extra.c", source))
    archive("libextra.a", naming("absent", "idle.c", "int idle;"))
    result = drive(naming("extra", "a.c", MAIN), "-L.", "-Wl,--trace")
    assert not result.stderr and result.stdout.splitlines().count("a.o") == 1
    run("./out")


def test_the_names_survive_a_partial_link_and_lto():
    archive("libextra.a", compile_("extra.c", "int extra(void) { return 4; }"))
    ld("-r", naming("extra", "a.c", MAIN), "-o", "partial.o")
    for source in ("partial.o", naming("extra", "b.c", MAIN, "-flto")):
        drive(source, "-L.")
        run("./out")


def test_a_missing_library_is_warned_of_once():
    message = drive(naming("absent", "a.c", '#pragma comment(lib, "m")\nint main() {}')).stderr
    assert message.count("a.o: cannot find the library absent") == 1


def test_a_name_that_does_not_end_is_refused():
    text = '.section .deplibs, "MS", @llvm_dependent_libraries, 1; .ascii "m"'
    assert ".deplibs" in ld(compile_("a.s", text, compiler="clang-22"), status=1).stderr
