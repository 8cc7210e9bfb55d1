"""The plugin's process: when it starts, how it fails, and what it leaves behind."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from linking import Elf, compile_, drive, ld, linker_folder, write
from manual import examples
from support import ENVIRONMENT, run

import fitlink
from fitlink import containers
from fitlink.lto import plugins

MAIN = "int main(void) { return 0; }"
# It stands for a plugin that misbehaves: ACTION runs as soon as it is loaded.
PLUGIN = """
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int onload(void *tags) { ACTION; return 0; }
"""


@pytest.fixture(autouse=True)
def _nothing_is_left_behind(tmp_path, monkeypatch):
    linker_folder()  # It outlives the test, so it must be made elsewhere.
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setitem(ENVIRONMENT, "TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    yield
    assert not list(folder.iterdir())


def bitcode(source=MAIN, *flags):
    return compile_("main.c", source, "-flto", *flags, compiler="clang-22")


def plugin(action):
    run("gcc", "-shared", "-fPIC", f"-DACTION={action}", write("plugin.c", PLUGIN), "-oplugin.so")
    return "./plugin.so"


def test_a_link_without_bytecode_loads_no_plugin():
    arguments = ["-shared", "-plugin", "absent.so", compile_("main.c", MAIN)]
    result = run(sys.executable, "-Ximporttime", f"{linker_folder()}/ld", *arguments)
    assert "fitlink.driver" in result.stderr and "fitlink.lto" not in result.stderr


def test_a_fat_object_needs_no_plugin_but_a_slim_one_does():
    ld("-shared", compile_("fat.c", MAIN, "-flto", "-ffat-lto-objects"), "-o", "out")
    assert "main" in Elf().dynamic_symbols
    message = ld("-shared", compile_("slim.c", MAIN, "-flto"), status=1).stderr
    assert "slim.o: holds only gcc's LTO bytecode" in message and "link through" in message


def test_an_archive_that_was_indexed_without_the_plugin_is_explained():
    run("ar", "--plugin", os.devnull, "rcs", "lib.a", compile_("main.c", MAIN, "-flto"))
    assert "run gcc-ranlib" in drive("-flto", "lib.a", status=1).stderr
    run("gcc-ranlib", "lib.a")
    drive("-flto", "lib.a")


def test_a_missing_plugin_is_named(monkeypatch):
    message = ld("-shared", "-plugin", "./absent.so", bitcode(), status=1).stderr
    assert "./absent.so: cannot load this LTO plugin" in message and "No such file" in message
    monkeypatch.setattr(plugins, "LLVM_FOLDERS", ())
    monkeypatch.setenv("PATH", "/absent")
    with pytest.raises(fitlink.LinkError, match=r"main\.o: .* needs the plugin LLVMgold\.so"):
        fitlink.link(["main.o"], shared=True)


def test_bytecode_of_another_gcc_is_explained():
    path = Path(compile_("main.c", MAIN, "-flto"))
    [header] = [one for name, one in Elf(path).sections.items() if ".gnu.lto_.lto" in name]
    data = bytearray(path.read_bytes())
    data[header["sh_offset"]] -= 1  # The major version.
    path.write_bytes(data)
    message = drive("-flto", path, status=1).stderr
    assert "link-time optimisation failed" in message and "generated with LTO version" in message
    assert "link with the compiler that made the bytecode" in message


@pytest.mark.parametrize("size", [4, 100, -300])
def test_damaged_bitcode_is_refused(size):
    path = Path(bitcode())
    path.write_bytes(path.read_bytes()[:size])
    assert "error: main.o: " in ld("-shared", path, status=1).stderr


@pytest.mark.parametrize("compiler", ["gcc", "clang-22"])
def test_a_failing_back_end_says_why(compiler):
    source = 'int main(void) { __asm__("frobnicate"); }'
    main = compile_("main.c", source, "-flto", compiler=compiler)
    message = drive("-flto", main, compiler=compiler, status=1).stderr
    assert "link-time optimisation failed" in message and "frobnicate" in message
    assert not Path("out").exists()


def test_the_compilers_warnings_are_shown():
    other = compile_("other.c", "double value;", "-flto")
    main = compile_("main.c", "extern int value; int main(void) { return value; }", "-flto")
    assert "Wlto-type-mismatch" in drive("-flto", main, other).stderr


@pytest.mark.parametrize(
    ("action", "message"),
    [("exit(0)", "exited with status 0"), ("abort()", "Aborted"), ('return puts("no")', "load")],
)
def test_a_plugin_cannot_harm_the_program_that_links(action, message, capfd):
    with pytest.raises(fitlink.LinkError, match=message):
        fitlink.link([bitcode()], args=["-plugin", plugin(action)], shared=True)
    assert capfd.readouterr() == ("", "")


def test_bitcode_links_from_memory_more_than_once():
    for value in (1, 2):
        data = Path(bitcode(f"int get(void) {{ return {value}; }}", "-fPIC")).read_bytes()
        write(f"{value}.so", bytes(fitlink.link([data], shared=True).image))
        assert ctypes.CDLL(f"./{value}.so").get() == value


def test_an_interrupted_link_ends_its_compilers():
    action = 'if (!fork()) mkstemp((char[]){"upXXXXXX"}); sleep(60)'
    alive, held = os.pipe()
    arguments = [f"{linker_folder()}/ld", "-shared", "-plugin", plugin(action), bitcode()]
    with subprocess.Popen(arguments, env=ENVIRONMENT, pass_fds=[held]) as link:
        os.close(held)
        while not list(Path().glob("up*")) and link.poll() is None:
            time.sleep(0.01)
        link.terminate()
    assert link.returncode == 128 + signal.SIGTERM
    assert run("cat", stdin=alive, timeout=20).stdout == ""  # It ends when no process is left.
    os.close(alive)


HIP = """
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
__attribute__((device)) int scale(int x)"""


def test_hips_device_link_gives_what_lld_gives():
    hip = ["clang-22", "-fgpu-rdc", "--offload-arch=gfx942", "-nogpulib", "-nogpuinc", "-O2"]
    write("a.hip", HIP + "; __attribute__((global)) void kernel(int *p) { *p = scale(*p); }")
    write("b.hip", HIP + " { return 12345 * x; }")
    run(*hip, "-fPIC", "-c", "a.hip", "b.hip")

    def device_code(*options):
        run(*hip, *options, "--hip-link", "-no-hip-rt", "-shared", "a.o", "b.o", "-o", "out")
        return Elf(containers.read("out")[1].read())

    ours, theirs = device_code(f"-B{linker_folder()}"), device_code()
    assert b"fitlink" in ours.sections[".comment"].data()
    assert ours.dynamic_symbols.keys() == theirs.dynamic_symbols.keys() > {"_Z6kernelPi.kd"}
    assert ours.file["e_flags"] == theirs.file["e_flags"]
    for name in (".text", ".note"):
        assert ours.sections[name].data() == theirs.sections[name].data()


def test_the_example_in_the_manual():
    [example] = examples("docs/lto.md", "sh")
    write("main.c", "int util(void); int main(void) { return util(); }")
    write("util.c", "int util(void) { return 9; }")
    run("sh", "-ec", f"fitlink() {{ echo {linker_folder()}; }}\n{example}")
    run("./program", status=9)
    assert "util" not in Elf("program").symbols
