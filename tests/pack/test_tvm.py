"""Against Apache TVM itself, with nothing on the PATH."""

import ctypes
import inspect
import os
import random
import re
from pathlib import Path

import numpy as np
import pytest
import tvm
from linking import compile_, write
from manual import examples, python
from support import run
from tvm import relax

import fitlink.tvm
from fitlink import LinkError, pack
from fitlink.elf import constants as elf
from fitlink.elf.image import Image

PATH = os.environ["PATH"]
WEIGHTS = np.random.default_rng(0).standard_normal((8, 8), "float32")
INPUT = WEIGHTS[:2] / 4
EXPECTED = np.exp(INPUT @ WEIGHTS)


@pytest.fixture(autouse=True)
def _no_tools(monkeypatch):
    monkeypatch.setenv("PATH", "")


def model(**attributes):
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((2, 8), "float32"))
    with builder.function("main", [x]):
        product = builder.emit(relax.op.matmul(x, relax.const(WEIGHTS)))
        builder.emit_func_output(builder.emit(relax.op.exp(product)))
    return builder.get().with_attrs(attributes)


def check(module):
    result = relax.VirtualMachine(module, tvm.cpu())["main"](tvm.runtime.tensor(INPUT))
    np.testing.assert_allclose(result.numpy(), EXPECTED, rtol=1e-5)


def tvms_blob(module):
    return tvm.get_global_func("runtime.ModulePackImportsToTensor")(module).numpy().tobytes()


def test_an_exported_model_gives_numpys_result():
    compiled = tvm.compile(model(), target="llvm")
    fitlink.tvm.export(compiled, Path("net.so"))
    check(tvm.runtime.load_module("net.so"))
    assert pack.serialize(pack.load("net.so")) == tvms_blob(compiled.mod)


def test_the_example_in_the_manual():
    [example] = examples("docs/tvm.md", "python")
    np.save("weights.npy", WEIGHTS)
    setup = "import numpy; from tvm import relax; WEIGHTS = numpy.load('weights.npy')"
    python(setup, inspect.getsource(model), "model = model()", example)
    check(tvm.runtime.load_module("model.so"))


def test_the_linker_hook_works_without_the_packer_hook():
    tvm.compile(model(), target="llvm").export_library("hooked.so", fcompile=fitlink.tvm.fcompile)
    check(tvm.runtime.load_module("hooked.so"))
    assert [one.kind for one in pack.load("hooked.so").walk()] == ["relax.VMExecutable", "_lib"]


def test_a_system_library_is_found_by_its_prefix():
    fitlink.tvm.export(tvm.compile(model(system_lib_prefix="net_"), target="llvm"), "system.so")
    ctypes.CDLL(os.path.abspath("system.so"))
    check(tvm.runtime.system_lib("net_"))


def test_the_c_target_needs_only_a_compiler(monkeypatch):
    monkeypatch.setenv("PATH", PATH)
    fitlink.tvm.export(tvm.compile(model(), target="c"), "from_c.so", options=["-Wl,-soname,net"])
    check(tvm.runtime.load_module("from_c.so"))
    assert "soname: [net]" in run("readelf", "-d", "from_c.so").stdout


CROSS_TARGETS = {
    "aarch64-linux-gnu": ("qemu-aarch64", {}),
    "arm-linux-gnueabihf": ("qemu-arm", {"mcpu": "cortex-a7", "mfloat-abi": "hard"}),
    "riscv64-linux-gnu": ("qemu-riscv64", {"mattr": ["+m", "+a", "+d", "+c"], "mabi": "lp64d"}),
}


@pytest.mark.parametrize("triple", CROSS_TARGETS)
def test_cross_export(monkeypatch, triple):
    """TVM's runtime is not at hand for these, so a small program calls a kernel as it would."""
    emulator, settings = CROSS_TARGETS[triple]
    target = tvm.target.Target({"kind": "llvm", "mtriple": triple, **settings})
    compiled = tvm.compile(model(), target=target)
    fitlink.tvm.export(compiled, "cross.so")
    assert pack.serialize(pack.load("cross.so")) == tvms_blob(compiled.mod)
    monkeypatch.setenv("PATH", PATH)
    assert "expf@GLIBC" in run("readelf", "-W", "--dyn-syms", "cross.so").stdout
    Path("main.c").write_text(
        """#include <stdio.h>
        _Alignas(64) float x[16] = {1}, y[16];
        struct {
          float *data; int device, id, rank; char code, bits; short lanes;
          long long *shape, *strides, offset;
        } in = {x, 1, 0, 2, 2, 32, 1, (long long[]){2, 8}}, out;
        struct { int type, padding; _Alignas(8) void *value; }
          given[] = {{7, 0, &in}, {7, 0, &out}}, result;
        void TVMFFIErrorSetRaisedFromCStrParts(void) { puts("refused"); }
        int __tvm_ffi_tir_exp(void *, void *, int, void *);
        int main(void) {
          out = in, out.data = y;
          __tvm_ffi_tir_exp(0, given, 2, &result);
          printf("%.3f %.3f", y[0], y[15]);
        }"""
    )
    run(f"{triple}-gcc-12", "main.c", "./cross.so")
    assert run(emulator, "-L", f"/usr/{triple}", "a.out").stdout == "2.718 1.000"


@pytest.fixture(scope="module")
def compiled():
    return tvm.compile(model(), target="llvm")


def test_c_is_exported_for_the_machine_of_its_compiler(monkeypatch):
    monkeypatch.setenv("PATH", PATH)
    fitlink.tvm.export(tvm.compile(model(), target="c"), "c.so", cc="aarch64-linux-gnu-g++-12")
    assert "AArch64" in run("readelf", "-h", "c.so").stdout
    assert pack.load("c.so").kind == "relax.VMExecutable"


def test_sources_libraries_and_options_are_found_from_cwd(monkeypatch, compiled):
    monkeypatch.setenv("PATH", PATH)
    write("work/include/seven.h", "#define SEVEN 7")
    write("work/three.S", ".data\n.globl three\n.hidden three\nthree: .long THREE")
    write(
        "work/addon.cc",
        """#include <string>
        #include "seven.h"
        static std::string text(SEVEN * 10, 'a');
        extern "C" int three, hundred();
        extern "C" int total() {
          try { throw text; } catch (std::string &s) { return s.size() + three + hundred(); }
        }""",
    )
    run("ar", "rcs", "work/libhundred.a", compile_("h.c", "int hundred() { return 100; }"))
    options = ("-I", "include", "-DTHREE=3", "three.S", "-L.", "-lhundred", "-Wl,-soname,net")
    fitlink.tvm.export(compiled, "addons.so", addons=["addon.cc"], options=options, cwd="work")
    assert ctypes.CDLL(os.path.abspath("work/addons.so")).total() == 173
    check(tvm.runtime.load_module("work/addons.so"))


def test_a_library_that_could_not_be_loaded_is_refused(monkeypatch, compiled):
    monkeypatch.setenv("PATH", PATH)
    addon = compile_("addon.c", "int nowhere(void); int f(void) { return nowhere(); }", "-fPIC")
    for cc in None, "gcc":
        with pytest.raises(LinkError, match=r"undefined symbol.*nowhere"):
            fitlink.tvm.export(compiled, "broken.so", addons=[addon], cc=cc)
        assert not Path("broken.so").exists()
    fitlink.tvm.export(compiled, "broken.so", addons=[addon], options="-Wl,-z,undefs")
    assert Path("broken.so").exists()


def test_an_undefined_symbol_is_blamed_on_its_source(monkeypatch, compiled):
    monkeypatch.setenv("PATH", PATH)
    write("sound.c", "int g(void) { return 1; }")
    write("faulty.c", "int nowhere(void); int f(void) { return nowhere(); }")
    with pytest.raises(LinkError, match=r"referenced by .*<object of \S*/faulty\.c>"):
        fitlink.tvm.export(compiled, "broken.so", addons=["sound.c", "faulty.c"])


def test_system_libraries_are_found_with_no_compiler(monkeypatch, compiled):
    fitlink.tvm.export(compiled, "net.so", options=["-O3", "-lm", "-lstdc++"])
    monkeypatch.setenv("PATH", PATH)
    assert re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", "net.so").stdout)[0] == "libm.so.6"


def test_a_tar_file_is_what_tvm_loads(monkeypatch, compiled):
    fitlink.tvm.export(compiled, "net.tar", workspace_dir=".")
    assert Path("lib0.o").exists()
    monkeypatch.setenv("PATH", PATH)
    check(tvm.runtime.load_module("net.tar"))


def random_graph(chance):
    """The same graph in TVM's modules and in ours. Each payload differs from every other."""
    theirs, ours = [], []
    for index in range(chance.randint(2, 9)):
        if chance.random() < 0.35:
            theirs.append(tvm.get_global_func("runtime.CSourceModuleCreate")("", "c", [], []))
            ours.append(pack.Module("c"))
        else:
            create = tvm.get_global_func("ffi.Module.create.const_loader")
            theirs.append(create({}, {f"function{index}": []}))
            lone = tvms_blob(theirs[-1])
            ours.append(pack.Module("const_loader", lone.partition(b"const_loader")[2][8:]))
        for child in chance.sample(range(index), chance.randint(min(index, 1), min(index, 3))):
            theirs[-1].import_module(theirs[child])
            ours[-1].imports.append(ours[child])
    return theirs[-1], ours[-1]


def test_blobs_equal_tvms_on_a_thousand_random_graphs():
    chance, accepted = random.Random(0), 0
    while accepted < 1000:
        theirs, ours = random_graph(chance)
        try:
            expected = tvms_blob(theirs)
        except RuntimeError as refusal:
            assert "cycl" in str(refusal).lower()
            continue
        accepted += 1
        assert pack.serialize(ours) == expected
        assert (
            Path(fitlink.tvm.fpack_imports(theirs, False, "", ".")).read_bytes().endswith(expected)
        )
        assert tvms_blob(theirs) == expected


def described(code):
    """What a GPU's loader reads, less the addresses at which the linker chose to put it."""
    image = Image(code)
    symbols = {symbol.name: symbol for symbol in image.read_symbols(image.section(b".dynsym"))}
    facts = {b"header": (image.type, image.machine, image.flags, bytes(code[:16]))}
    facts[b"notes"] = [
        bytes(image.read(one.offset, one.file_size, ""))
        for one in image.segments
        if one.type == elf.PT_NOTE
    ]
    for name, symbol in symbols.items():
        section = image.sections[symbol.section]
        data = bytes(image.contents(section)[symbol.address - section.address :][: symbol.size])
        if name.endswith(b".kd"):
            distance = int.from_bytes(data[16:24], "little", signed=True)
            assert symbol.address + distance == symbols[name.removesuffix(b".kd")].address
            data = data[:16] + data[24:]
        facts[name] = (symbol.size, symbol.binding, symbol.type, symbol.visibility, data)
    return facts


def test_a_rocm_build_needs_no_lld_and_matches_it(monkeypatch):
    fitlink.tvm.use_for_rocm()
    ours, links = tvm.get_global_func("tvm_callback_rocm_link"), []

    def spy(code):
        links.append((bytes(code), bytes(ours(code))))
        return bytearray(links[-1][1])

    tvm.register_global_func("tvm_callback_rocm_link", spy, override=True)
    tvm.register_global_func("tvm_callback_rocm_bitcode_path", lambda *_: [], override=True)
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((8, 8), "float32"))
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(relax.op.matmul(builder.emit(x + x), x)))
    target = tvm.target.Target({"kind": "rocm", "mcpu": "gfx942"}, host="llvm")
    fitlink.tvm.export(tvm.compile(builder.get(), target=target), "gpu.so")

    [(relocatable, code)] = links
    [kernels] = [module for module in pack.load("gpu.so").walk() if module.kind == "hip"]
    assert code in kernels.payload
    monkeypatch.setenv("PATH", PATH)
    Path("k.o").write_bytes(relocatable)
    run("ld.lld-22", "--no-undefined", "-shared", "k.o", "-o", "lld.co")
    assert described(code) == described(Path("lld.co").read_bytes())
    assert any(name.endswith(b".kd") for name in described(code))


def test_what_cannot_be_exported_is_refused():
    with pytest.raises(LinkError, match="expected a compiled TVM module, not IRModule"):
        fitlink.tvm.export(model(), "model.so")
    with pytest.raises(LinkError, match="only ELF shared libraries"):
        fitlink.tvm.export(tvm.compile(model(), target="llvm"), "model.wasm")
