"""What a plain link loads, and the bundle in which a wheel holds it."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import xxhash
from linking import compile_, ld, linker_folder, write
from support import ROOT, run

SLOW = {"collections", "dataclasses", "enum", "functools", "os", "pathlib", "re", "typing"}


def imported(*command, **options):
    listing = run(sys.executable, "-S", "-Ximporttime", *command, **options).stderr
    return {line.split()[-1] for line in listing.splitlines()}


@pytest.mark.parametrize(
    "compiler", ["gcc", "aarch64-linux-gnu-gcc-12", "arm-none-eabi-gcc", "riscv64-unknown-elf-gcc"]
)
def test_a_plain_link_imports_nothing_slow(compiler):
    flags = ["-mcpu=cortex-m4"] * compiler.startswith("arm")
    words = [compile_("a.c", "void _start(void) {}", *flags, compiler=compiler)]
    script = write("a.ld", "SECTIONS { .text : { *(.text) } }")
    for extra in (["--build-id"], ["-T", script]):
        assert not imported(f"{linker_folder()}/ld", *words, *extra) & SLOW


def test_a_name_in_an_archive_does_not_start_the_search_for_split_stacks():
    run("ar", "rcs", "lib.a", compile_("more.c", "void __morestack(void) {}"))
    start = compile_("a.c", "void _start(void) {}")
    assert "bisect" not in imported(f"{linker_folder()}/ld", start, "lib.a")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment of a copy of the package, with its bundle."""
    site = tmp_path_factory.mktemp("site")
    shutil.copytree(ROOT / "src/fitlink", site / "fitlink", ignore=lambda *_: ["__pycache__"])
    run(sys.executable, "-BS", ROOT / "tools/bundle.py", cwd=site)
    return {"PYTHONPATH": os.pathsep.join([str(site), *sys.path])}


def test_the_bundle_stands_in_for_the_modules(installed):
    words = [compile_("a.c", "void _start(void) {}"), "--build-id", "--report=report.html"]
    ld(*words, "-o", "expected")
    names = imported(ROOT / "scripts/ld.fitlink", *words, "-o", "out", env=installed)
    assert Path("out").read_bytes() == Path("expected").read_bytes()
    assert "fitlink.startup" in names
    assert not {"fitlink.driver", "fitlink.model.graph"} & names


def test_the_check_of_tasks_imports_nothing_slow(installed):
    source = """
        void *pxCurrentTCB;
        __attribute__((noipa)) void xTaskCreate(void (*task)(void), char *name, int words) {}
        void task(void) { volatile char line[100]; for (;;) line[0] = 0; }
        void reset(void) { xTaskCreate(task, "task", WORDS); for (;;) {} }
        __attribute__((section(".vectors"))) void *const vectors[16] = {(void *)0x20001000, reset};
    """
    script = "ENTRY(reset) SECTIONS { .text 0 : { *(.vectors .text*) } .bss 0x20000000 : {} }"

    def link(words):
        flags = ["-mcpu=cortex-m4", "-O2", f"-DWORDS={words}"]
        program = compile_("a.c", source, *flags, compiler="arm-none-eabi-gcc")
        return ROOT / "scripts/ld.fitlink", "-T", write("a.ld", script), program

    names = imported(*link(200), env=installed)
    assert "fitlink.stack.frames.walk" in names
    assert not {"dataclasses", "enum", "re", "tomllib", "typing", "fitlink.stack.report"} & names
    assert "the task task needs" in run(sys.executable, "-S", *link(20), env=installed).stderr


def test_a_launcher_needs_no_environment_and_may_be_linked_to(installed):
    words = [compile_("a.c", "void _start(void) {}"), "--build-id"]
    ld(*words, "-o", "expected")
    run(sys.executable, "-S", "-m", "fitlink", "ld-dir", "launchers", env=installed)
    assert installed["PYTHONPATH"].partition(os.pathsep)[0] in Path("launchers/ld").read_text()
    Path("linked").symlink_to("launchers/ld")
    run("env", "-i", "./linked", *words, "-o", "out")
    assert Path("out").read_bytes() == Path("expected").read_bytes()


def test_the_api_keeps_its_help_and_source_in_the_bundle(installed):
    program = """if True:
        import fitlink, inspect
        print(type(inspect.getmodule(fitlink.link).__loader__).__name__)
        print(inspect.getdoc(fitlink.LinkError), inspect.signature(fitlink.link))
        print(inspect.getsource(fitlink.link))
    """
    loader, rest = run(sys.executable, "-S", "-c", program, env=installed).stdout.split("\n", 1)
    assert loader == "BundleLoader"
    assert "The work was refused" in rest
    assert "shared: 'bool' = False" in rest
    assert "def link(" in rest


def test_the_entry_point_of_fitlink_flushes_and_gives_the_status(installed):
    [(module, function)] = re.findall(r'"fitlink = (.+):(\w+)"', (ROOT / "setup.py").read_text())
    command = [sys.executable, "-S", "-c", f"import {module}; {module}.{function}()"]
    run(*command, "link", compile_("a.c", "void _start(void) {}"), "-o", "out", env=installed)
    assert ".text" in run(*command, "size", "out", env=installed).stdout
    assert "cannot read" in run(*command, "size", "absent", env=installed, status=1).stderr


def test_the_command_imports_nothing_from_its_own_folder(installed):
    shutil.copy(ROOT / "scripts/ld.fitlink", "ld.fitlink")
    write("fitlink.py", "raise SystemExit(3)")
    assert "fitlink" in run(sys.executable, "-S", "ld.fitlink", "--version", env=installed).stdout


def test_an_extension_beside_the_package_is_loaded_once_and_without_its_own(installed):
    site = Path(installed["PYTHONPATH"].partition(os.pathsep)[0])
    (site / "xxhash").symlink_to(Path(xxhash.__file__).parent)
    program = """if True:
        import sys
        from fitlink.compiled import import_extension
        module = import_extension("xxhash._xxhash")
        print(module is import_extension("xxhash._xxhash"), "xxhash" in sys.modules)
        import xxhash
        print(module.xxh3_128_digest(b"a") == xxhash.xxh3_128_digest(b"a"))
    """
    said = run(sys.executable, "-S", "-c", program, env=installed).stdout
    assert said.split() == ["True", "False", "True"]
