"""A word on the command line means what it means to GNU ld, or is refused."""

import re

import pytest
from linking import Elf, compile_, ld
from support import run

import fitlink
from fitlink.model.options import Options
from fitlink.model.options.arguments import parse_arguments
from fitlink.model.options.long_options import GNU, GNU_TWO_DASHES, OTHERS

START = ".globl _start\n_start: ret"


def parsed(*words):
    options = Options()
    parse_arguments([word.encode() for word in words], options)
    return options


@pytest.mark.parametrize(
    ("words", "field", "value"),
    [
        ("--gc-section", "gc_sections", True),
        ("-gc-s", "gc_sections", True),
        ("-sh", "shared", True),
        ("-ent main", "entry", b"main"),
        ("-entr=main", "entry", b"main"),
        ("-estart", "entry", b"start"),
        ("-entry_point", "entry", b"ntry_point"),
        ("--undef main", "undefined", [b"main"]),
        ("--export-dyn", "export_dynamic", True),
        ("--outp x", "output", b"x"),
        ("-omagic", "output", b"magic"),
        ("-out-implib x", "out_implib", b"x"),
        ("-orphan-handling=warn", "orphan_handling", "warn"),
        ("-L=/lib", "search_paths", [b"=/lib"]),
    ],
)
def test_a_word(words, field, value):
    assert getattr(parsed(*words.split()), field) == value


@pytest.mark.parametrize("name", ["m", "ibrary", "ibrary-path", "to-O2", "ong-plt"])
def test_a_word_that_begins_with_l_is_a_library(name):
    assert [item.name for item in parsed(f"-l{name}").inputs] == [name.encode()]


@pytest.mark.parametrize("word", ["-en", "--warn-execstac", "-Tt", "--no-und"])
def test_an_ambiguous_word_is_refused(word):
    with pytest.raises(fitlink.LinkError, match="ambiguous"):
        parsed(word, "x")


def test_no_long_option_is_read_as_a_short_one():
    for name in (GNU + OTHERS).decode().split():
        if name.startswith("l"):
            continue
        results = []
        for dashes in ("-", "--"):
            try:
                options = parsed(dashes + name, "0")
            except fitlink.LinkError as refusal:
                results.append(refusal.diagnostics[0].code)
            else:
                short = options.entry, options.undefined, options.auxiliaries, options.soname
                results.append((short, options.emulation, options.output, len(options.inputs)))
        assert results[0] == results[1], name


@pytest.mark.parametrize("prefix", ["", "aarch64-linux-gnu-", "arm-none-eabi-"])
def test_every_option_of_gnu_ld_is_listed(prefix):
    for_elf = re.split(r"^i386pep?:", run(f"{prefix}ld", "--help").stdout, flags=re.M)[0]
    names = set(re.findall(r"(?:^ +|, )--?([A-Za-z][\w-]+)", for_elf, flags=re.M))
    assert "gc-sections" in names
    assert names <= set((GNU + GNU_TWO_DASHES).decode().split())


@pytest.mark.parametrize("order", [["-lm", "a.o"], ["a.o", "-lm"]])
def test_a_library_is_found_before_the_machine_is_known(order):
    compile_("a.s", START)
    ld("-shared", *order, "-o", "out")
    assert [tag.needed for tag in Elf().tags("DT_NEEDED")] == ["libm.so.6"]


def test_a_first_library_for_another_machine_is_passed_over():
    compile_("a.s", f"{START}\ncall f")
    for folder, compiler in (("arm", "arm-none-eabi-gcc"), ("x86", "gcc")):
        code = compile_(f"{folder}/f.c", "void f(void) {}", compiler=compiler)
        run(compiler, "-shared", "-nostdlib", code, "-o", f"{folder}/libf.so")
    ld("-Larm", "-Lx86", "-lf", "a.o", "-o", "out")
    assert Elf().file["e_machine"] == "EM_X86_64"
