"""Each kind of link honours an option, ignores it for a reason, or refuses it."""

import pytest
from linking import Elf, compile_, ld
from support import ROOT, run

import fitlink
from fitlink.model.options import Options
from fitlink.model.options.accepted import RELOCATABLE, VISA

SAMPLES = sorted((ROOT / "tests/visa/samples").glob("*.isa"))


@pytest.mark.parametrize("kind", [RELOCATABLE, VISA])
def test_the_tables_name_real_fields(kind):
    assert [field for field in kind.names.split() if not hasattr(Options(), field)] == []


@pytest.mark.parametrize(
    "words",
    ["-Ttext-segment 1000", "--write-far-script=x", "--out-implib x", "--core=a", "-f x", "-pie"],
)
def test_a_partial_link_refuses_what_it_cannot_do(words):
    said = ld("-r", "--push-state", "--pop-state", compile_("a.s", ""), *words.split(), status=1)
    assert f"-r cannot be combined with {words}\n" in said.stderr


@pytest.mark.parametrize("words", ["-r", "-s", "--wrap=f", "-e k", "-z now", "--cref", "-u f"])
def test_a_visa_link_refuses_the_options_of_elf(words):
    with pytest.raises(fitlink.LinkError, match=f"a vISA link cannot be combined with {words}"):
        fitlink.link(SAMPLES[:1], args=words.split())


def test_what_a_partial_link_ignores_changes_nothing():
    code = compile_("a.c", "int g(void); int f(void) { return g(); }")
    ignored = "-z relro -z now -soname x --eh-frame-hdr -E --no-undefined --hash-style=gnu -q -O2"
    images = [fitlink.link([code], args=["-r", *each.split()]).image for each in ("", ignored)]
    assert images[0] == images[1]


def test_a_partial_link_hides_excluded_libraries_and_names_its_package():
    compile_("a.c", "int g(void); int f(void) { return g(); }")
    run("ar", "rc", "libg.a", compile_("g.c", "int g(void) { return 1; }"))
    words = ["-r", "a.o", "libg.a", "--exclude-libs=libg.a", '--package-metadata={"a":1}', "-o"]
    ld(*words, "ours.o")
    run("ld", *words, "theirs.o")
    ours, theirs = Elf("ours.o"), Elf("theirs.o")
    for name, visibility in (("f", "STV_DEFAULT"), ("g", "STV_HIDDEN")):
        for each in (ours, theirs):
            assert each.symbols[name]["st_other"]["visibility"] == visibility
    assert ours.sections[".note.package"].data() == theirs.sections[".note.package"].data()
