"""Options that distributions and build tools pass."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from linking import Elf, compile_, drive, ld, write
from support import run

import fitlink
from fitlink.model.options.refusals import WAYS_OUT

MAIN = "extern int value; int main(void) { return value; }"
START = ".globl _start\n_start: mov $60, %eax\nmov $7, %edi\nsyscall"
NESTED = (
    "int apply(int f(void)) { return f(); }\n"
    "int main(int n) { int g(void) { return n; } return apply(g); }"
)
HARDENING = {
    "Debian": "-z relro -z now --as-needed -Bsymbolic-functions",
    "Fedora": "-z relro --as-needed -z pack-relative-relocs -z now --build-id=sha1"
    " --error-rwx-segments --error-execstack -z cet-report=none --package-metadata={}",
    "Arch": "-O1 --sort-common --as-needed -z relro -z now -z pack-relative-relocs",
    "Gentoo": "-O1 --as-needed --hash-style=gnu -z now --warn-shared-textrel",
}


def passed(*words):
    return [part for word in words for part in ("-Xlinker", word)]


@pytest.mark.parametrize("distribution", HARDENING)
def test_hardened_programs_run(distribution):
    source = write("m.c", "int seven = 7, *at = &seven; int main(void) { return *at; }")
    assert not drive(source, *passed(*HARDENING[distribution].split())).stderr
    run("./out", status=7)
    elf = Elf()
    [relro], slots = elf.segments_of("PT_GNU_RELRO"), elf.sections[".got"]
    assert relro["p_vaddr"] <= slots["sh_addr"] < relro["p_vaddr"] + relro["p_memsz"]
    assert elf.tags("DT_FLAGS")[0]["d_val"] & 8  # DF_BIND_NOW


def test_package_metadata_is_gnu_lds_note():
    text = json.dumps({"type": "deb", "name": "a,b"})
    start = compile_("a.s", START)
    run("ld.bfd", start, f"--package-metadata={text}", "-o", "gnu")
    escaped = text.replace(",", "%[comma]").replace('"', "%22")
    ld(start, "--gc-sections", "--build-id", f"--package-metadata={escaped}", "-o", "out")
    ours, theirs = (Elf(name).sections[".note.package"] for name in ("out", "gnu"))
    assert ours.data()[8:] == theirs.data()[8:]  # GNU ld counts the padding in the size.
    assert any(each.section_in_segment(ours) for each in Elf().segments_of("PT_NOTE"))
    assert ours["sh_offset"] < 4096  # Only the first page is kept in a core dump.
    assert "expected JSON" in ld(start, '--package-metadata={"a":1', status=1).stderr
    ld(start, f"--package-metadata={text}", "--package-metadata=", "-o", "out")
    assert ".note.package" not in Elf().sections


@pytest.mark.parametrize(
    ("options", "severity"),
    [
        ("", "warning"),
        ("--warn-execstack", "warning"),
        ("--error-execstack", "error"),
        ("--error-execstack -zexecstack", None),
        ("--error-execstack -znoexecstack", None),
        ("--error-execstack --no-warn-execstack", None),
        ("--warn-execstack-objects -zexecstack", None),
        ("--warn-execstack -zexecstack", "warning"),
    ],
)
def test_an_executable_stack(options, severity):
    result = ld(compile_("a.c", NESTED), "-emain", *options.split(), status=severity == "error")
    assert re.findall(r"(warning|error): .* makes the stack executable", result.stderr) == (
        [severity] if severity else []
    )


@pytest.mark.parametrize(
    "script",
    [
        "SECTIONS { .text : { *(.text) } .data : { *(.data) } }",
        "PHDRS { all PT_LOAD FLAGS(7); } SECTIONS { .text : { *(.text) *(.data) } :all }",
    ],
)
def test_writable_code(script):
    link = compile_("a.s", START + "\n.data\n.long 1"), "-T", write("a.ld", script)
    assert not ld(*link).stderr
    assert "warning: a.ld:1: the segment with .text" in ld(*link, "--warn-rwx-segments").stderr
    assert "writable and executable" in ld(*link, "--error-rwx-segments", status=1).stderr
    assert not ld(*link, "--error-rwx-segments", "--no-warn-rwx-segments").stderr


def test_the_report_of_unprotected_code():
    whole = compile_("a.c", "void _start(void) {}", "-fcf-protection")
    half = compile_("b.c", "void f(void) {}", "-fcf-protection=branch")
    assert not ld(whole, "-zcet-report=error").stderr
    message = ld(whole, half, "-zcet-report=error", "-zshstk", status=1).stderr
    assert "b.o: its code is not marked as ready for SHSTK" in message


def test_a_level_of_the_processor_is_recorded():
    ld(compile_("a.s", START), "-zx86-64-v2", "-o", "out")
    assert "x86 ISA needed: x86-64-v2" in run("readelf", "-n", "out").stdout


@pytest.mark.parametrize(
    "script", [None, "{ global: a; b; local: *; };", "V1 { global: a; local: c; };"]
)
def test_the_default_version_is_gnu_lds(script):
    link = ["-shared", "-soname=libx.so.4", "--default-symver", "-lc"]
    source = "#include <stdio.h>\nint a, c; void b(void) { puts(0); }"
    link += [compile_("a.c", source, "-fPIC"), "-L/usr/lib/x86_64-linux-gnu"]
    link += ["--version-script", write("v.map", script)] if script else []
    ld(*link, "-o", "out")
    run("ld.bfd", *link, "-o", "gnu")
    ours, theirs = (
        set(re.findall(r" [BTU] (\S+)", run("nm", "-D", name).stdout)) for name in ("out", "gnu")
    )
    assert ours == theirs
    assert "b@@libx.so.4" in ours


@pytest.mark.parametrize("strip", [[], ["-s"]])
def test_only_listed_symbols_are_retained(strip):
    source = "static int near = 1, nearer = 2; int far, farther; int f() { return near + nearer; }"
    names = write("names", "\ufeffnear\r\nfar\r\n")
    ld("-shared", compile_("a.c", source, "-fPIC"), *strip, "-retain-symbols-file", names, "-oout")
    assert set(Elf().symbols) == {"near", "far"}
    assert {"far", "farther", "f"} <= set(Elf().dynamic_symbols)


@pytest.mark.parametrize("asking", ["-ugone", "-egone", "entry.ld", "extern.ld"])
def test_a_name_that_is_only_asked_for_is_not_imported(asking):
    write("entry.ld", "ENTRY(gone)")
    write("extern.ld", "EXTERN(gone)")
    ld("-shared", compile_("a.c", "int value;"), asking, "-o", "out")
    assert set(Elf().dynamic_symbols) == {"value"}
    ld("-shared", compile_("b.c", "extern int gone; int *at = &gone;"), asking, "-o", "out")
    assert set(Elf().dynamic_symbols) == {"at", "gone"}


def test_a_default_script_yields_to_another():
    start = compile_("a.s", START)
    for name, address in (("low.ld", 0x10000), ("high.ld", 0x20000)):
        write(name, f"SECTIONS {{ .text {address} : {{ *(.text) }} }}")
    assert fitlink.link([start], args=["-dT", "low.ld"]).symbols["_start"].address == 0x10000
    both = fitlink.link([start], args=["-T", "high.ld", "-dT", "low.ld"])
    assert both.symbols["_start"].address == 0x20000


def test_loose_objects_are_taken_as_needed():
    used = compile_("used.c", "extern int inner; int value = 7, *at = &inner;")
    library = compile_("inner.c", "int inner;"), used, compile_("spare.c", "int spare;")
    wrapped = "-Wl,--start-lib", *library, "-Wl,--end-lib"
    for order in ((compile_("m.c", MAIN), *wrapped), (*wrapped, "m.o")):
        drive(*order, "-Wl,--why-extract=why,-Map=map")
        run("./out", status=7)
        assert "inner" in Elf().symbols
        assert "spare" not in Elf().symbols


@settings(max_examples=10)
@given(st.lists(st.sets(st.integers(0, 4)), min_size=5, max_size=5), st.integers(0, 5))
def test_loose_objects_link_as_archives_do(uses, cut):
    names = [
        compile_(f"m{n}.s", f".data\n.globl s{n}\ns{n}: .quad {n}" + "".join(f", s{m}" for m in to))
        for n, to in enumerate(uses)
    ]
    loose = []
    for number, part in enumerate((names[:cut], names[cut:])):
        Path(f"{number}.a").unlink(missing_ok=True)
        run("ar", "rcs", f"{number}.a", *part)
        loose += ["--start-lib", *part, "--end-lib"]
    archived = fitlink.link(["0.a", "1.a"], entry="s2", args=["-s"])
    assert bytes(fitlink.link(entry="s2", args=["-s", *loose]).image) == bytes(archived.image)


def test_loose_objects_that_are_refused():
    start = compile_("a.s", START)
    assert "has no --end-lib" in ld("--start-lib", start, status=1).stderr
    assert "has no --start-lib" in ld(start, "--end-lib", status=1).stderr
    assert "inside another" in ld("--start-lib", "--start-lib", status=1).stderr
    bytecode = compile_("b.c", "int value;", "-flto")
    message = ld(start, "--start-lib", bytecode, "--end-lib", status=1).stderr
    assert "b.o: holds only gcc's LTO bytecode" in message


def test_fat_loose_objects_are_optimised():
    flags = "-O1", "-flto", "-ffat-lto-objects"
    library = compile_("a.c", "int value = 7;", *flags), compile_("b.c", "int spare;")
    drive(*flags, write("m.c", MAIN), "-Wl,--start-lib", *library, "-Wl,--end-lib")
    run("./out", status=7)
    assert not {"value", "spare"} & set(Elf().symbols)


def test_a_compilers_flag_is_not_taken_for_a_filter():
    code = compile_("a.s", START)
    ld("-shared", code, "-flto", "-flto=auto", "-fuse-ld=lld", "-o", "out")
    assert not Elf().tags("DT_AUXILIARY")
    assert "-fPIC names a library to filter" in ld(code, "-fPIC", status=1).stderr


@pytest.mark.parametrize("name", WAYS_OUT)
def test_a_known_option_is_refused_with_a_way_out(name):
    with pytest.raises(fitlink.LinkError, match="is not supported") as caught:
        fitlink.link(args=(f"-{name}" if name.startswith("z ") else f"--{name}").split())
    assert caught.value.diagnostics[0].notes == [WAYS_OUT[name]]


def test_a_run_path_after_capital_r_need_not_exist():
    main = compile_("main.c", "int main() {}")
    for kind in ("-pie", "-no-pie", "-shared"):
        drive(kind, main, "-Wl,-R,$ORIGIN/../lib,-R/not/installed:/yet")
        [tag] = Elf().tags("DT_RUNPATH")
        assert tag.runpath == "$ORIGIN/../lib:/not/installed:/yet"
    assert "rom.elf: cannot read" in ld(main, "-R", "rom.elf", status=1).stderr
