"""Entries that are easy to miss or to misname."""

import struct
from pathlib import Path

import pytest
import zstandard
from support import command, run

from fitlink import LinkError, containers

PTX = b".version 8.3\n.target sm_80\n.address_size 64\n.entry k() { ret; }"
ENTRY = struct.Struct("<HHIQII4xIIIQ8xQ")


def fatbin(body):
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def concatenated(count):
    """As `fatbinary --concat` 13.5 lays it out. The second member has options and a name."""
    first = ENTRY.pack(2, 0x101, 0, 8, 0, 0, 80, 0, 0, 0x11, 0)
    second = ENTRY.pack(2, 0x101, 8, 16, 0, 72, 120, 64, 4, 0x100011, 0)
    second += b"k.cu\0\0\0\0" + struct.pack("<II", 80, 8) + b"\0options".ljust(16, b"\0")
    table = struct.pack("<II", count, 8 + len(first + second)) + first + second
    frame = zstandard.compress(b"a" * 8 + b"b" * 16)
    sizes = 64 + len(table), len(frame), len(frame)
    return fatbin(ENTRY.pack(0x100, 0x101, *sizes, 64, 0, 0, 0, 0x8011, 24) + table + frame)


def code_object(processor):
    Path("k.c").write_text("__attribute__((amdgpu_kernel)) void k(int *x) { *x = 1; }")
    run("clang-22", "--target=amdgcn-amd-amdhsa", f"-mcpu={processor}", "-nogpulib", "-c", "k.c")
    run("ld.lld-22", "-shared", "k.o", "-o", "k.co")
    return Path("k.co").read_bytes()


def listed(source):
    return [(entry.architecture, bytes(entry.read())) for entry in containers.read(source)]


def test_concatenated_entries_are_read_one_by_one():
    assert listed(concatenated(2)) == [("sm_80", b"a" * 8), ("sm_120a", b"b" * 16)]


def test_what_is_not_understood_is_listed_as_unknown():
    assert [name for name, _ in listed(concatenated(3))] == ["unknown"]
    for kind, compressed in [(64, 0), (2, 8)]:
        entry = ENTRY.pack(kind, 0x101, 64, 8, compressed, 0, 90, 0, 0, 0x1011, 99)
        assert listed(fatbin(entry + b"whatever")) == [("unknown", b"whatever")]


def test_an_offload_binary_of_version_2_has_several_entries():
    text = b"arch\0gfx942gfx1100\0\0\0\0\0\0"
    at = 32 + 2 * 40 + 2 * 24
    data = b"\x10\xff\x10\xad" + struct.pack("<IQQQ", 2, at + 32, 32, 2)
    for index in (0, 1):
        data += struct.pack("<HHIQQQQ", 2, 4, 0, 112 + 24 * index, 1, at + 24 + 4 * index, 4)
    data += struct.pack("<6Q", at, at + 5, 6, at, at + 11, 7) + text + b"one.two."
    assert listed(data) == [("gfx942", b"one."), ("gfx1100", b"two.")]


def test_code_is_found_alone_and_in_ordinary_data():
    code = code_object("gfx90a:xnack+")
    assert listed("k.co") == [("gfx90a:xnack+", code)]
    bundle = containers.create({"gfx90a:xnack+": code}, host=False)
    packed = containers.create({"gfx90a:xnack+": code}, host=False, compress=True)
    decoys = b"__CLANG_OFFLOAD_BUNDLE__ is a magic, and so is " + concatenated(2)[:40]
    Path("blob").write_bytes(
        b"\xff".join([b"", bundle, code, packed, concatenated(2), PTX, decoys])
    )
    command("pack", "blob", "--symbol", "blob", "-o", "packed.so")
    assert listed("packed.so") == [
        *[("gfx90a:xnack+", code)] * 3,
        *listed(concatenated(2)),
        ("compute_80", PTX),
    ]


def test_a_section_of_bundles_may_hold_a_bare_code_object():
    code = code_object("gfx942")
    Path("blob").write_bytes(code + bytes(5) + containers.create({"gfx90a": b"code"}, host=False))
    command("pack", "blob", "--symbol", "blob", "--section", ".hip_fatbin", "-o", "packed.o")
    assert listed("packed.o") == [("gfx942", code), ("gfx90a", b"code")]


@pytest.mark.parametrize("target", ["gfx1100", "gfx9999", "gfx90a", "gfx90a:xnack-"])
def test_a_code_object_is_not_bundled_under_another_name(target):
    with pytest.raises(LinkError, match=r"was compiled for gfx90a:xnack\+"):
        containers.create({target: code_object("gfx90a:xnack+")})


def test_code_that_leaves_a_feature_open_is_bundled_for_either_setting():
    code = code_object("gfx90a")
    entries = {"gfx90a:xnack+": code, "gfx90a:xnack-": code}
    assert listed(containers.create(entries, host=False)) == list(entries.items())
    with pytest.raises(LinkError, match="not an AMD code object"):
        containers.create({"gfx90a": "/bin/sh"})


@pytest.mark.parametrize(
    "targets",
    [
        ("gfx90a", "gfx90a:xnack+"),
        ("gfx90a:sramecc+", "hip-amdgcn-amd-amdhsa--gfx90a:xnack+"),
        ("gfx90a:sramecc+:xnack-", "gfx90a:xnack-:sramecc+"),
    ],
)
def test_targets_that_suit_the_same_gpu_are_refused(targets):
    with pytest.raises(LinkError, match="conflict"):
        containers.create(dict.fromkeys(targets, b"code"))
