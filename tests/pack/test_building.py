"""The built-in builders, and how a builder is found."""

import ctypes
import os
import signal
import sys
from pathlib import Path

import pytest
from support import need, run

from fitlink import LinkError
from fitlink.elf import constants as elf
from fitlink.elf.image import Image
from fitlink.pack import Module, Target, build, building, load, register_builder, save
from fitlink.targets.cpus import AmdgpuCpu

HOST = "#include <math.h>\ndouble side(double area) { return cbrt(area); }"
FIRMWARE = """
int table[] = {3, 4}, calls;
volatile float half = 0.5f;
int main(int x) { return (int)(x * half) / table[calls++] + table[1]; }
"""
KERNEL = "__attribute__((amdgpu_kernel)) void scale(float *p) { *p *= 2; }"


def test_a_host_module_carries_firmware_and_a_kernel(call_firmware):
    need("arm-none-eabi-gcc")
    host = build(HOST, "c")
    host.imports += [
        build(FIRMWARE, "cortex-m -mcpu=cortex-m4"),
        build(KERNEL, "amdgpu -mcpu=gfx942"),
    ]
    save(host, "all.so")

    root = load("all.so")
    assert [(one.kind, one.payload) for one in root.walk()] == [
        (one.kind, one.payload) for one in host.walk()
    ]
    side = ctypes.CDLL("./all.so").side
    side.restype = ctypes.c_double
    assert side(ctypes.c_double(8)) == 2
    assert "libm.so.6" in run("readelf", "-d", "all.so").stdout
    firmware, kernel = root.imports
    assert call_firmware(firmware.payload, 60) == 14
    code = Image(kernel.payload)
    assert (code.machine, code.type) == (AmdgpuCpu.machine, elf.ET_DYN)
    assert b"scale.kd" in {symbol.name for symbol in code.read_symbols(code.section(b".dynsym"))}


@pytest.mark.parametrize("target", ["cortex-m", "riscv", "riscv -march=rv64imac"])
def test_firmware_finds_its_compilers_helpers(target, call_firmware):
    need("riscv64-unknown-elf-gcc" if "riscv" in target else "arm-none-eabi-gcc")
    assert call_firmware(build(FIRMWARE, target).payload, 60) == 14


@pytest.mark.parametrize("kind", ["cortex-m", "riscv"])
def test_clang_builds_firmware_from_files_with_a_script(kind, call_firmware):
    Path("-one.c").write_text("int two(int); int begin(int x) { return two(x) + 1; }")
    Path("board.ld").write_text("SECTIONS { .text 0x10000 : { *(.text*) } }")
    target = Target(kind, compiler=need("clang-22"), script="board.ld", link_args=["-e", "begin"])
    image = build(["-one.c", "int two(int x) { return 2 * x; }"], target).payload
    assert Image(image).section(b".text").address == 0x10000
    assert call_firmware(image, 20) == 41


@pytest.mark.parametrize(("assertions", "status"), [(True, -signal.SIGABRT), (False, 0)])
def test_assertions_can_be_left_out(assertions, status):
    target = Target("c")
    source = "#include <assert.h>\nvoid check(int x) { assert(x); }"
    save(build(source, target, assertions=assertions), "check.so")
    run(sys.executable, "-c", "import ctypes; ctypes.CDLL('./check.so').check(0)", status=status)
    assert target.assertions


def test_firmware_may_use_its_c_library(call_firmware):
    need("arm-none-eabi-gcc")
    source = """#include <assert.h>
        #include <stdlib.h>
        int main(int x) { assert(x); return atoi("41") + x; }"""
    assert call_firmware(build(source, "cortex-m").payload, 1) == 42


def test_the_targets_hook_comes_before_the_registry(monkeypatch):
    monkeypatch.setattr(building, "_registered", {})
    register_builder("c", lambda source, target: Module("registered"))
    assert build("", "c").kind == "registered"
    assert build("", Target("c", builder=lambda source, target: Module("hook"))).kind == "hook"


def test_a_builder_from_another_package_is_found(monkeypatch):
    Path("npu").mkdir()
    Path("npu/npu_builder.py").write_text(
        "from fitlink.pack import Module\n"
        "def build(source, target): return Module('npu', repr((source, target.flags)).encode())"
    )
    Path("npu/pyproject.toml").write_text(
        '[project]\nname = "npu-builder"\nversion = "1"\n'
        '[project.entry-points."fitlink.builders"]\n'
        'npu = "npu_builder:build"\nbroken = "absent:build"'
    )
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation"]
    run(*pip, "--target=site", "./npu")
    monkeypatch.syspath_prepend(os.path.abspath("site"))
    assert build(7, "npu -fast").payload == b"(7, ['-fast'])"
    with pytest.raises(LinkError, match="builders for: amdgpu, broken, c, cortex-m, npu, riscv"):
        build("", "tpu")
    with pytest.raises(LinkError, match="cannot load absent:build"):
        build("", "broken")


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("int x = ;", "c", "expected expression"),
        ("absent.c", "c", r"absent\.c"),
        ("int x;", Target("c", compiler="no-such-cc"), "cannot run no-such-cc"),
        ("int x;", "c -labsent", "cannot find -labsent"),
        ("int x;", "amdgpu", "needs a processor"),
        ("int x;", "", "not a target's kind"),
        (7, "c", "expected source text or a path"),
        ("void f(void); void g(void) { f(); }", "amdgpu -mcpu=gfx942", "undefined"),
    ],
)
def test_a_failed_build_says_why(source, target, message):
    with pytest.raises(LinkError, match=message):
        build(source, target)
