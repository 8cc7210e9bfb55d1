"""The libraries that a library needs: where they are found, and what they decide."""

import shutil
import struct
from pathlib import Path

import pytest
from linking import Elf, compile_, drive, ld, write
from passes.inputs.building import exit_status, library, program
from support import ENVIRONMENT, run

import fitlink

LEAF = "int hook(void) { return 1; } int leaf(void) { return hook(); }"
MID = "int leaf(void); int mid(void) { return leaf(); }"
MAIN = "int mid(void); int hook(void) { return 2; } int main(void) { return mid(); }"


def chain(*flags):
    return library("mid", MID, library("far/leaf", LEAF), *flags)


def needed(path="out"):
    return [tag.needed for tag in Elf(path).tags("DT_NEEDED")]


def exports_hook(*arguments):
    """Link without the C library, and return whether the leaf was seen to use `hook`."""
    fitlink.link(["main.o", "libmid.so"], args=["-e", "main", *arguments], output="out")
    return "hook" in Elf().dynamic_symbols


@pytest.mark.parametrize(
    "option", ["-rpath-link,none:far", "-rpath,$ORIGIN/far", "-rpath,far,--allow-shlib-undefined"]
)
def test_a_program_replaces_a_function_of_an_indirect_library(option):
    program(MAIN, chain(), f"-Wl,{option},--dependency-file=out.d")
    assert exit_status() == 2
    assert needed() == ["libmid.so", "libc.so.6"]
    assert "far/libleaf.so" in Path("out.d").read_text()


@pytest.mark.parametrize("variable", ["LD_RUN_PATH", "LD_LIBRARY_PATH"])
def test_only_a_native_link_searches_the_environment(variable, monkeypatch):
    chain()
    compile_("main.c", MAIN)
    monkeypatch.setenv(variable, "far")
    assert exports_hook()
    assert not exports_hook("--sysroot=root")


def test_an_indirect_library_with_no_section_table_is_only_warned_of():
    leaf = library("far/leaf", LEAF)
    mid = library("mid", "int mid(void) { return 4; }", "-Wl,--no-as-needed", leaf)
    run("llvm-objcopy-22", "--strip-sections", leaf)
    assert "no section table" in program(MAIN, mid, "-Wl,-rpath-link,far").stderr
    assert exit_status() == 4


def test_a_reproducer_needs_no_environment():
    settings = {**ENVIRONMENT, "LD_LIBRARY_PATH": "far"}
    program(MAIN, chain(), "-Wl,--reproduce=again.tar", env=settings)
    run("tar", "xf", "again.tar")
    ld("@response.txt", cwd="again")
    assert Path("again/out").read_bytes() == Path("out").read_bytes()


def test_a_library_says_where_its_own_needs_are():
    chain("-Wl,-rpath,${ORIGIN}/far")
    compile_("main.c", MAIN)
    assert exports_hook()


def test_a_script_or_dash_l_names_folders_for_needed_libraries():
    chain()
    compile_("main.c", MAIN)
    assert exports_hook(write("folders.ld", "SEARCH_DIR(far)"))
    assert exports_hook("-Lfar")
    with pytest.raises(fitlink.LinkError) as refusal:
        exports_hook()
    assert [each.code for each in refusal.value.diagnostics] == [
        "library-not-found",
        "undefined-symbol",
    ]


@pytest.mark.parametrize("how", ["ld.so.conf", "run path", "standard folder"])
def test_a_sysroot_is_searched(how):
    chain(*["-Wl,-rpath,/opt/far"] * (how == "run path"))
    compile_("main.c", MAIN)
    shutil.copytree("far", "root/usr/lib" if how == "standard folder" else "root/opt/far")
    if how == "ld.so.conf":
        write("root/etc/ld.so.conf", "# comment\ninclude ld.so.conf /etc/more/*.conf\n")
        write("root/etc/more/far.conf", "/opt/far/ # another\n")
    assert exports_hook("--sysroot=root")


def test_a_cross_link_warns_of_a_missing_library_and_passes_over_foreign_ones():
    library("host/leaf", LEAF)
    Path("far").mkdir()
    for name, source in {"leaf": LEAF, "mid": MID, "main": MAIN}.items():
        compile_(f"{name}.c", source, "--target=aarch64-linux-gnu", "-fPIC", compiler="clang-22")
    ld("-shared", "leaf.o", "-soname", "libleaf.so", "-o", "far/libleaf.so")
    ld("-shared", "mid.o", "far/libleaf.so", "-o", "libmid.so")
    settings = {**ENVIRONMENT, "LD_LIBRARY_PATH": "far"}
    said = ld("main.o", "libmid.so", "-e", "main", "-rpath-link=host", env=settings).stderr
    assert "warning: libmid.so: cannot find libleaf.so" in said
    assert exports_hook("-rpath-link=host:far")


def test_a_shared_library_does_not_open_what_it_cannot_use():
    words = ["-shared", compile_("main.c", MAIN, "-fPIC"), chain(), "-rpath-link=far", "-t"]
    assert "libleaf" not in ld(*words).stdout
    assert "libleaf" in ld(*words, "--no-allow-shlib-undefined").stdout


def test_an_indirect_library_meets_a_librarys_need_but_not_an_objects():
    mid, user = chain(), library("user", "int leaf(void); int user(void) { return leaf(); }")
    source = "int mid(), user(), leaf(); int main(void) { return mid() + %s(); }"
    program(source % "user", mid, user, "-Wl,-rpath-link,far")
    assert exit_status() == 2
    said = program(source % "leaf", mid, "-Wl,-rpath-link,far", status=1).stderr
    assert "undefined symbol: leaf" in said and "far/libleaf.so defines it" in said


def test_a_weak_reference_binds_to_an_indirect_library():
    source = "__attribute__((weak)) int leaf(); int mid(); int main() { return mid() + !!leaf; }"
    drive("-no-pie", compile_("main.c", source, "-fno-pie"), chain(), "-Wl,-rpath-link,far")
    assert (exit_status(), needed()) == (2, ["libmid.so", "libc.so.6"])


@pytest.mark.parametrize("way", ["-Wl,-rpath-link,far", "far/libleaf.so"])
def test_an_indirect_librarys_undefined_symbols_are_reported(way):
    mid = library("mid", MID, library("far/leaf", "int absent(); int leaf() { return absent(); }"))
    said = program(MAIN, "-Wl,--as-needed", mid, way, status=1).stderr
    assert "undefined symbol: absent" in said and "referenced by far/libleaf.so" in said


def test_a_version_that_a_library_lacks_is_reported():
    def leaf(version):
        script = write("leaf.map", f"{version} {{ global: *; }};")
        return library("far/leaf", LEAF, f"-Wl,--version-script={script}")

    mid = library("mid", MID, leaf("NEW"))
    program(MAIN, mid, "-Wl,-rpath-link,far")
    leaf("OLD")
    assert "leaf@NEW" in program(MAIN, mid, "-Wl,-rpath-link,far", status=1).stderr
    for version, status in {"OTHER": 1, "NEW": 0}.items():
        script = write("own.map", f"{version} {{ leaf; }};")
        flags = f"-Wl,-rpath-link,far,--version-script={script}"
        program(MAIN + "int leaf() { return 0; }", mid, flags, status=status)


def test_a_library_may_use_an_old_version_of_a_name_that_the_program_hides():
    source = 'int old() { return 1; } __asm__(".symver old, leaf@V1");'
    leaf = library("leaf", source, f"-Wl,--version-script={write('leaf.map', 'V1 {};')}")
    main = MAIN + '__attribute__((visibility("hidden"))) int leaf() { return 3; }'
    program(main, library("mid", MID), "-Wl,--no-as-needed", leaf)
    assert exit_status() == 1


def test_libraries_that_need_each_other():
    library("far/leaf", LEAF, "-Wl,--no-as-needed", chain())
    program(MAIN, "libmid.so", "-Wl,-rpath-link,far")
    assert exit_status() == 2


def test_an_unneeded_library_has_no_effect():
    idle = library("idle", "int hook(void) { return 1; } int late(void) { return 1; }")
    run("ar", "rc", "liblate.a", compile_("late.c", "int late(void) { return 3; }"))
    user = compile_("user.c", "int late(void); int main(void) { return late(); }")
    drive(compile_("hook.c", "int hook;"), "-Wl,--as-needed", idle, user, "liblate.a")
    assert (exit_status(), needed()) == (3, ["libc.so.6"])
    assert "hook" not in Elf().dynamic_symbols


def test_a_library_that_a_backward_reference_needs_keeps_its_place():
    script = write("own.map", "OWN { global: *; };")
    own = library(
        "own", "int f() { return 1; } int getpid() { return 4; }", f"-Wl,--version-script={script}"
    )
    main = compile_("main.c", "int f(), getpid(); int main() { return f() + getpid(); }")
    drive("-Wl,--as-needed", own, main)
    assert (exit_status(), needed()) == (5, ["libown.so", "libc.so.6"])


def test_a_library_without_a_soname_is_needed_as_it_was_named():
    ld("-shared", compile_("sub/f.c", "int f;", "-fPIC"), "-o", "sub/libf.so")
    for word, name in {"-l:sub/libf.so": "sub/libf.so", "-lf": "libf.so"}.items():
        ld("-shared", "-Lsub", f"-L{Path.cwd()}", word, "-o", "out")
        assert needed() == [name]


def test_ld_run_path_stands_in_for_rpath():
    def run_paths(*flags):
        program("int main() {}", *flags, env={**ENVIRONMENT, "LD_RUN_PATH": "/a:/b"})
        return [tag.runpath for tag in Elf().tags("DT_RUNPATH")]

    assert run_paths() == ["/a:/b"]
    assert run_paths("-Wl,-rpath,/c") == ["/c"]
    assert run_paths("-static-pie") == []


def test_a_librarys_auditor_is_passed_on():
    program(MAIN, library("mid", "int mid;", "-Wl,--audit,libwatch.so"))
    assert "Dependency audit library: [libwatch.so]" in run("readelf", "-d", "out").stdout


@pytest.mark.parametrize(
    ("tag", "value", "complaint"),
    [
        (0x70000000, 0, ""),
        (30, 0x1F, ""),
        (0x60001234, 0, "unknown dynamic tag 0x60001234"),
        (0x70000005, 0, "unknown dynamic tag 0x70000005"),
        (1 << 32 | 12, 0, "unknown dynamic tag 0x10000000c"),
        (30, 0x28, "unknown flags 0x20 in DT_FLAGS"),
        (0x6FFFFFFB, 1 << 31, "unknown flags 0x80000000 in DT_FLAGS_1"),
    ],
)
def test_a_dynamic_tag_outside_the_table_is_refused(tag, value, complaint):
    path = Path(library("f", "int f;"))
    data = bytearray(path.read_bytes())
    struct.pack_into("2Q", data, Elf(path).sections[".dynamic"]["sh_offset"], tag, value)
    path.write_bytes(data)
    said = ld("-shared", path, "-o", "out", status=1 if complaint else 0).stderr
    assert complaint in said and bool(said) == bool(complaint)
