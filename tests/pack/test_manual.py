"""The examples of docs/packing.md and docs/containers.md, as they are printed."""

import ctypes
from pathlib import Path

from linking import compile_, write
from manual import blocks, python, shell
from support import need

import fitlink
from fitlink import containers
from fitlink.containers.device_code import EM_CUDA
from fitlink.elf.object_writer import Machine, Wrapper


def run_examples(page, **variables):
    """A page's Python examples build on one another, so each runs after those before it."""
    so_far = [f"{name} = {value!r}" for name, value in variables.items()]
    for language, code in blocks(f"docs/{page}"):
        if language == "python":
            so_far.append(code)
            python(*so_far)
        elif language == "sh":
            shell(code)


def test_packing():
    need("arm-none-eabi-gcc")
    write("weights.bin", b"weights")
    compile_("host.c", "int host(void) { return 7; }", "-fPIC")
    write("kernel.c", "int f(void); __attribute__((amdgpu_kernel)) void k(int *p) { *p = f(); }")
    write("library.c", "int f(void) { return 1; }")
    run_examples("packing.md", firmware_text="int main(void) { return 0; }")
    assert [path.read_bytes() for path in Path("out").iterdir()] == [b"..."]
    assert [each.kind for each in fitlink.load("model.so").imports] == ["cortex-m", "amdgpu"]
    assert ctypes.CDLL("./model.so").host() == 7


def test_containers():
    for name in ("a.co", "b.co"):
        write(name, name)
    write("k.ptx", ".version 7.0\n.target sm_80\n.address_size 64\n")
    write("k.cubin", Wrapper(Machine(EM_CUDA, 8, flags=90), 0).head())
    bundle = containers.create({"gfx90a": b"device code"})
    fitlink.embed(bundle, "libkernels.so", symbol="bundle", section=".hip_fatbin", alignment=4096)
    run_examples("containers.md", code=b"code")
    assert b"device code" in [path.read_bytes() for path in Path("code").iterdir()]
    assert [entry.read() for entry in containers.read("k.hipfb")] == [b"", b"a.co", b"b.co"]
    assert [entry.target for entry in containers.read("k.fatbin")] == ["sm_90a", "compute_80"]
