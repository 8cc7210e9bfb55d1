"""AMDGPU code objects. With no GPU to run them, they are loaded here and compared with lld's."""

import struct
from pathlib import Path

import pytest
from linking import Elf, compile_, ld, linker_folder, write
from support import command, need, run

import fitlink

BASE = 0x7F00_0000_0000
KERNEL = """
#define SEEN __attribute__((visibility("default")))
extern SEEN float bias;
float activate(float);
__attribute__((amdgpu_kernel, visibility("protected"))) void NAME(float *out) {
    *out = activate(*out + bias);
}
"""
LIBRARY = """
#define GLOBAL __attribute__((address_space(1)))
__attribute__((visibility("default"))) float bias = 0.25f;
static GLOBAL float slope = 0.5f;
__attribute__((visibility("protected"))) GLOBAL float *pointer = &slope;
float activate(float value) { return value * *pointer; }
"""


def device(name, source, processor="gfx942", *flags):
    target = ["--target=amdgcn-amd-amdhsa", f"-mcpu={processor}", "-nogpulib", "-O2", *flags]
    return compile_(name, source, *target, compiler="clang-22")


def assemble(source):
    flags = ["-triple=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-filetype=obj"]
    run("llvm-mc-22", *flags, write("a.s", source + "\n"), "-o", "a.o")
    return "a.o"


def program(*flags):
    kernels = [device(f"{name}.c", KERNEL, "gfx942", f"-DNAME={name}", *flags) for name in "fg"]
    return [*kernels, device("library.c", LIBRARY, "gfx942", *flags)]


def summary(path):
    """What the runtime uses, with each address turned into the name of what is there."""
    elf = Elf(path)
    names = {symbol["st_value"]: name for name, symbol in sorted(elf.symbols.items())}
    exported = list(elf.sections[".dynsym"].iter_symbols())
    return {
        "header": [elf.file[field] for field in ("e_ident", "e_type", "e_machine", "e_flags")],
        "notes": [segment.data() for segment in elf.segments_of("PT_NOTE")],
        "symbols": {s.name: (s["st_info"], s["st_other"], s["st_size"]) for s in exported},
        "fixups": sorted(
            (row["r_info_type"], exported[row["r_info_sym"]].name or names[row["r_addend"]])
            for row in elf.sections[".rela.dyn"].iter_relocations()
        ),
    }


COMMAND_LINES = {
    "Triton": "--threads=1 -shared",
    "IREE kernels": "-flavor gnu -shared",
    "IREE device library": """-flavor gnu -m elf64_amdgpu --build-id=none --no-undefined -shared
        -plugin-opt=mcpu=gfx942 -plugin-opt=O3 --lto-CGO3 --no-whole-archive --gc-sections
        --strip-debug --discard-locals""",
    "TVM": "--no-undefined -shared",
}


@pytest.mark.parametrize("caller", COMMAND_LINES)
def test_a_code_object_matches_llds(caller):
    arguments = [*COMMAND_LINES[caller].split(), *program()]
    ld(*arguments, "-o", "out")
    run("lld-22" if "-flavor" in arguments else "ld.lld-22", *arguments, "-o", "peer")
    assert summary("out") == summary("peer")
    assert Path("out").stat().st_size <= Path("peer").stat().st_size

    elf = Elf()
    for kernel in "fg":
        descriptor = elf.dynamic_symbols[f"{kernel}.kd"]["st_value"]
        [distance] = struct.unpack("<q", elf.read(descriptor + 16, 8))
        assert descriptor + distance == elf.address(kernel)
        assert (descriptor % 64, elf.address(kernel) % 256) == (0, 0)


def test_debug_information_survives():
    ld("-shared", *program("-g"), "-o", "out")
    found = run("llvm-addr2line-22", "-fe", "out", hex(Elf().address("activate"))).stdout
    assert found.startswith("activate\n")
    assert "library.c:6" in found


def test_clangs_hip_driver_links_with_fitlink():
    source = write("k.hip", "__attribute__((global)) void k(int *p) { *p = 1; }")
    flags = ["-nogpulib", "-nogpuinc", "-O2", "--cuda-device-only", f"-B{linker_folder()}"]
    processors = ["--offload-arch=gfx1100", "--offload-arch=gfx90a:xnack+"]
    run(Path(need("clang-22")).resolve(), *flags, *processors, "-c", source, "-o", "k.hipfb")
    command("fatbin", "extract", "k.hipfb", "-o", "parts")
    parts = [Elf(path) for path in Path("parts").iterdir() if path.stat().st_size]
    assert sorted(elf.file["e_flags"] for elf in parts) == [0x41, 0x73F]
    for elf in parts:
        assert b"Linker: fitlink" in elf.sections[".comment"].data()
        assert "_Z1kPi.kd" in elf.dynamic_symbols


def objects_for(*processors):
    return [
        device(f"{name}.c", f"int {name};", *processor.split())
        for name, processor in zip("abc", processors, strict=False)
    ]


@pytest.mark.parametrize(
    "processors",
    [
        ("gfx90a", "gfx90a:xnack+"),
        ("gfx90a:sramecc-", "gfx90a", "gfx90a:xnack-"),
        ("gfx11-generic", "gfx11-generic"),
    ],
)
def test_settings_merge_as_in_lld(processors):
    objects = objects_for(*processors)
    run("ld.lld-22", "-shared", *objects, "-o", "peer")
    ours = Elf(fitlink.link(objects, shared=True).image)
    assert ours.file["e_flags"] == Elf("peer").file["e_flags"]


@pytest.mark.parametrize(
    ("processors", "message"),
    [
        (("gfx942", "gfx1100"), "b.o: built for gfx1100, but a.o is for gfx942"),
        (("gfx1201", "gfx90a:xnack+"), "b.o: built for gfx90a:xnack+, but a.o is for gfx1201"),
        (("gfx950", "gfx9-4-generic"), "b.o: built for gfx9-4-generic, but a.o is for gfx950"),
        (
            ("gfx90a", "gfx90a:xnack-", "gfx90a:xnack+"),
            "c.o: built for gfx90a:xnack+, but b.o is for gfx90a:xnack-",
        ),
        (
            ("gfx942", "gfx942 -mcode-object-version=5"),
            "b.o: built for amdhsa code object version 5, but a.o is for amdhsa code object "
            "version 6",
        ),
    ],
)
def test_mixing_is_refused(processors, message):
    objects = objects_for(*processors)
    assert message in ld("-shared", *objects, "-o", "out", status=1).stderr
    assert not Path("out").exists()
    run("ld.lld-22", "-shared", *objects, "-o", "peer", status=1)


def test_only_data_may_name_no_processor():
    flags = ["--target=amdgcn-amd-amdhsa", "-nogpulib"]
    data = compile_("data.c", "int bias;", *flags, compiler="clang-22")
    code = compile_("code.c", "int f(int x) { return 7 * x; }", *flags, compiler="clang-22")
    [named] = objects_for("gfx942")
    assert Elf(fitlink.link([data, named], shared=True).image).file["e_flags"] & 0xFF == 0x4C
    for objects in ([code, named], [named, code]):
        for kind in ("-shared", "-r"):
            with pytest.raises(fitlink.LinkError, match="for no processor"):
                fitlink.link(objects, args=[kind])
    alone = Elf(fitlink.link([code], shared=True).image).file
    assert alone["e_ident"] == Elf(code).file["e_ident"]


def test_a_library_is_for_the_same_processor():
    first, second = objects_for("gfx942", "gfx1100")
    fitlink.link([second], shared=True, output="b.so")
    with pytest.raises(fitlink.LinkError, match=r"b\.so: built for gfx1100, but a\.o"):
        fitlink.link([first, "b.so"], shared=True)


@pytest.mark.parametrize(
    ("abi", "name"), [((64, 5), "code object version 7"), ((67, 0), "OS ABI 67")]
)
def test_an_unknown_runtime_is_refused(abi, name):
    data = Path(*objects_for("gfx942")).read_bytes()
    with pytest.raises(fitlink.LinkError, match=f"{name}, which is not supported"):
        fitlink.link([data[:7] + bytes(abi) + data[9:]], shared=True)


def at_distance(objects, distance):
    script = f"SECTIONS {{ .text {BASE} : {{ *(.text) }} }} far = {BASE + distance};"
    return Elf(fitlink.link([objects], script=script.encode()).image)


@pytest.mark.parametrize(
    ("source", "inside", "outside"),
    [
        (
            ".reloc ., R_AMDGPU_REL16, far\n.long 0xbf820000",
            {2**17: b"\xff\x7f", 4 - 2**17: b"\x00\x80"},
            [2**17 + 4, -(2**17)],
        ),
        (
            ".long far - .",
            {2**31 - 1: b"\xff\xff\xff\x7f", -(2**31): b"\0\0\0\x80"},
            [2**31, -(2**31) - 1],
        ),
    ],
)
def test_ranges(source, inside, outside):
    objects = assemble(source)
    for distance, field in inside.items():
        assert at_distance(objects, distance).read(BASE, len(field)) == field
    for distance in outside:
        with pytest.raises(fitlink.LinkError, match=f"against far is out of range: {distance} "):
            at_distance(objects, distance)


def test_the_range_of_a_got_slot():
    objects = assemble(".reloc ., R_AMDGPU_GOTPCREL, far\n.long 0")

    def attempt(distance):
        script = f"""SECTIONS {{ .got {BASE} : {{ *(.got) }}
            .text {BASE - distance} : SUBALIGN(1) {{ *(.text) }} }} far = 0;"""
        return Elf(fitlink.link([objects], script=script.encode()).image).read(BASE - distance, 4)

    for distance in (2**31 - 1, -(2**31)):
        assert attempt(distance) == struct.pack("<i", distance)
    for distance in (2**31, -(2**31) - 1):
        with pytest.raises(fitlink.LinkError, match=f"against far is out of range: {distance} "):
            attempt(distance)


@pytest.mark.parametrize("distance", [0x12_3456_789A, -0x12_3456_789A])
def test_two_halves_reach_everywhere(distance):
    halves = "s_add_u32 s0, s0, far@rel32@lo+4\ns_addc_u32 s1, s1, far@rel32@hi+12"
    code = at_distance(assemble(f"{halves}\n.quad far - . + 16"), distance).read(BASE, 24)
    assert code[4:8] + code[12:16] == code[16:] == struct.pack("<q", distance)
