"""CUDA fatbins: built by hand everywhere, and against NVIDIA's tools where they are installed."""

import shutil
import struct
from pathlib import Path

import lz4.block
import pytest
import zstandard
from support import command, run

from fitlink import LinkError, containers

nvidia = pytest.mark.skipif(not shutil.which("nvcc"), reason="the CUDA toolkit is not installed")
PTX = b".version 8.3\n.target sm_80\n.address_size 64\n"
NUMBERS = ["80", "90a", "100f"]


def fatbin(kind, number, flags, payload, size=0):
    padded = payload + bytes(-len(payload) % 8)
    entry = struct.pack(
        "<HHIQI8xI8xQ8xQ", kind, 0x101, 96, len(padded), size and len(payload), number, flags, size
    )
    body = entry + bytes(32) + padded
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def test_each_kind_of_entry_is_read():
    code = b"cubin" * 40
    data = b"".join(
        [
            fatbin(2, 90, 0x100011, code),
            fatbin(2, 100, 0x202011, lz4.block.compress(code, store_size=False), len(code)),
            bytes(24),
            fatbin(1, 80, 0x8011, zstandard.compress(PTX + b"\0"), len(PTX) + 1),
            fatbin(1, 75, 0x11, PTX + b"\0"),
            fatbin(8, 90, 0x18011, b"not zstd", 500),
        ]
    )
    entries = containers.read(data)
    assert [(entry.target, entry.compression, entry.read()) for entry in entries] == [
        ("sm_90a", None, code),
        ("sm_100f", "lz4", code),
        ("compute_80", "zstd", PTX),
        ("compute_75", None, PTX),
        ("lto_90", None, b"not zstd"),
    ]
    assert all(entry.size == len(entry.read()) for entry in entries)


@pytest.mark.parametrize("size", [199, 201, 1 << 33, 1 << 63])
def test_a_false_size_of_an_lz4_block_is_refused(size):
    block = lz4.block.compress(bytes(200), store_size=False)
    [entry] = containers.read(fatbin(2, 80, 0x2011, block, size))
    with pytest.raises(LinkError, match=str(size)):
        entry.read()


@pytest.mark.parametrize("compress", [False, True])
def test_ptx_loses_its_comments_and_keeps_its_strings(compress):
    text = b"\xef\xbb\xbf" + PTX + b'\t.file  1 "a  //b" // c\n'
    [entry] = containers.read(containers.create({"compute_90": text}, compress=compress))
    assert entry.read() == PTX + b'.file 1 "a  //b" \n'


@pytest.mark.parametrize(
    ("target", "code", "message"),
    [
        ("sm_80", PTX, "not an ELF file"),
        ("sm_80", Path("/bin/sh"), "is not a cubin"),
        ("compute_80", b"hello", "is not PTX"),
        ("compute_75", PTX, "needs compute_80"),
        ("compute_90", PTX.replace(b"sm_80", b"sm_90a"), "needs compute_90a"),
        ("compute_100a", PTX.replace(b"sm_80", b"sm_90a"), "needs compute_90a"),
        ("compute_103", PTX.replace(b"sm_80", b"sm_100f"), "needs compute_100f"),
        ("compute_120f", PTX.replace(b"sm_80", b"sm_100f"), "needs compute_100f"),
    ],
)
def test_code_of_the_wrong_kind_is_refused(target, code, message):
    with pytest.raises(LinkError, match=message):
        containers.create({target: code})


@pytest.mark.parametrize(("target", "built_for"), [("90a", b"90a"), ("103f", b"100f")])
def test_ptx_with_a_suffix_is_taken_for_the_gpus_that_it_suits(target, built_for):
    container = containers.create({f"compute_{target}": PTX.replace(b"80", built_for)})
    assert containers.read(container)[0].target == f"compute_{target}"


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    (folder / "k.cu").write_text('extern "C" __global__ void k(float *p) { p[0] = 1; }')
    for number in NUMBERS:
        run("nvcc", f"-arch=sm_{number}", "-ptx", "k.cu", "-o", f"compute_{number}", cwd=folder)
        run("ptxas", f"-arch=sm_{number}", f"compute_{number}", "-o", f"sm_{number}", cwd=folder)
    return folder


def fatbinary(files, *flags):
    kinds = {"sm": "elf", "compute": "ptx"}
    images = [
        f"--image3=kind={kinds[target.split('_')[0]]},sm={target.split('_')[1]},file={file}"
        for target, file in files.items()
    ]
    run("fatbinary", "--64", "--create=reference", *flags, *images)
    return Path("reference").read_bytes()


@nvidia
@pytest.mark.parametrize(
    "targets",
    [
        *([f"{kind}_{number}"] for kind in ("sm", "compute") for number in NUMBERS),
        ["sm_90a", "compute_90a", "sm_100f", "compute_80", "sm_80"],
    ],
)
def test_created_fatbins_equal_fatbinarys(compiled, targets):
    files = {target: compiled / target for target in targets}
    command("fatbin", "create", *(f"{name}={file}" for name, file in files.items()), "-o", "ours")
    assert Path("ours").read_bytes() == fatbinary(files, "--compress=false")


@nvidia
@pytest.mark.parametrize("spare", range(8))
def test_untidy_ptx_is_stored_as_fatbinary_stores_it(spare):
    Path("odd").write_bytes(
        b"// c\r\n"
        + PTX
        + b'/* a\n b */  x \t \n\t.file 1 "a  //b\\" c  d"  // z\n a/*x*/b\r\n  \n'
        + b"x" * spare
    )
    files = {"compute_80": "odd"}
    assert containers.create(files) == fatbinary(files, "--compress=false")


@nvidia
@pytest.mark.parametrize(("mode", "method"), [("speed", "lz4"), ("size", "zstd")])
def test_compressed_cubins_come_out_as_compiled(compiled, mode, method):
    files = {f"sm_{number}": compiled / f"sm_{number}" for number in NUMBERS}
    entries = containers.read(fatbinary(files, "-compress-all", f"--compress-mode={mode}"))
    assert {entry.compression for entry in entries} == {method}
    assert {entry.target: entry.read() for entry in entries} == {
        target: file.read_bytes() for target, file in files.items()
    }


@nvidia
def test_nvlink_takes_a_compressed_fatbin(compiled):
    run("ptxas", "-arch=sm_80", "-c", compiled / "compute_80", "-o", "k.cubin")
    containers.create({"sm_80": "k.cubin"}, "k.fatbin", compress=True)
    run("nvlink", "-arch=sm_80", "k.fatbin", "-o", "linked.cubin")
    assert ".text.k" in run("readelf", "-SW", "linked.cubin").stdout


@nvidia
def test_relocatable_and_linked_code_are_reported_apart(compiled):
    run("nvcc", "-arch=sm_80", "-rdc=true", "-c", compiled / "k.cu", "-o", "k.o")
    run("nvcc", "-arch=sm_80", "-dlink", "k.o", "-o", "linked.o")
    run("ld", "-r", "k.o", "linked.o", "-o", "both.o")
    assert {cost[:2] for cost in containers.costs(containers.read("both.o"))} == {
        ("sm_80", "__nv_relfatbin"),
        ("compute_80", "__nv_relfatbin"),
        ("sm_80", ".nv_fatbin"),
    }
    [ptx] = containers.extract("both.o", "out", ["compute_80"])
    run("ptxas", "-arch=sm_80", ptx)
