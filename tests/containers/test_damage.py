"""Containers built by hand: every version and method, and every way of lying."""

import hashlib
import os
import struct
import tracemalloc
import zlib
from pathlib import Path

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from support import command

from fitlink import LinkError, containers

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
PACKINGS = [(version, method) for version in (1, 2, 3) for method in (0, 1)]


def plain(*entries):
    offset = 32 + sum(24 + len(name) for name, _ in entries)
    table = MAGIC + struct.pack("<Q", len(entries))
    for name, code in entries:
        table += struct.pack("<QQQ", offset, len(code), len(name)) + name
        offset += len(code)
    return table + b"".join(code for _, code in entries)


def compressed(bundle, version, method, size=None):
    data = [zlib.compress, zstandard.compress][method](bundle)
    size = len(bundle) if size is None else size
    sizes = {
        1: struct.pack("<I", size),
        2: struct.pack("<II", 24 + len(data), size),
        3: struct.pack("<QQ", 32 + len(data), size),
    }[version]
    return (
        b"CCOB"
        + struct.pack("<HH", version, method)
        + sizes
        + hashlib.md5(bundle).digest()[:8]
        + data
    )


def contents(data):
    return [bytes(entry.read()) for entry in containers.read(data)]


BUNDLE = plain((b"host", b""), (b"gpu", b"code" * 20))
SAMPLES = [
    BUNDLE,
    *(compressed(BUNDLE, *packing) for packing in PACKINGS),
    containers.create({"compute_80": b".version 8.0\n.target sm_80\n"}, compress=True),
]
payloads = st.binary(max_size=40) | st.sampled_from([BUNDLE, b"CCOB", bytes(300_000)])


@given(
    st.lists(
        st.tuples(
            st.lists(payloads, max_size=3), st.sampled_from([None, *PACKINGS]), st.integers(0, 17)
        ),
        min_size=1,
        max_size=4,
    )
)
def test_any_run_of_bundles_and_padding_is_walked(run):
    data = b""
    for codes, packing, padding in run:
        bundle = plain(*((b"gpu", code) for code in codes))
        data += (compressed(bundle, *packing) if packing else bundle) + bytes(padding)
    assert contents(data) == [code for codes, _, _ in run for code in codes]


@pytest.mark.parametrize("sample", SAMPLES, ids=range(len(SAMPLES)))
def test_every_truncation_is_refused_even_by_a_listing(sample):
    for length in range(len(sample)):
        with pytest.raises(LinkError):
            containers.read(sample[:length])


@settings(max_examples=600)
@given(st.sampled_from(SAMPLES), st.integers(0, 1000), st.binary(min_size=1, max_size=8))
def test_overwritten_bytes_are_refused_or_read(sample, position, noise):
    position %= len(sample)
    try:
        found = contents(sample[:position] + noise + sample[position + len(noise) :])
    except LinkError as failure:
        assert failure.diagnostics[0].place.startswith("<memory>")
    else:
        assert not sample.startswith(b"CCOB") or found == contents(sample)


@pytest.mark.parametrize("packing", PACKINGS)
def test_decompression_stops_at_the_declared_size(packing):
    bomb = compressed(BUNDLE + bytes(20 << 20), *packing, size=len(BUNDLE))
    tracemalloc.start()
    with pytest.raises(LinkError, match="expands past its declared size"):
        contents(bomb)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 << 20


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("size", [0, len(BUNDLE) - 1, len(BUNDLE) + 1, 2**32 - 1])
def test_a_false_plain_size_is_refused_even_by_a_listing(packing, size):
    with pytest.raises(LinkError, match="declare"):
        containers.read(compressed(BUNDLE, *packing, size=size))


def test_a_wrong_hash_is_refused():
    data = bytearray(compressed(BUNDLE, 3, 1))
    data[24] ^= 1
    with pytest.raises(LinkError, match="do not match the hash"):
        contents(data)


@pytest.mark.parametrize("method", [0, 1])
def test_a_bundle_that_is_hashed_in_pieces(method):
    codes = [b"%7d" % number * (1 << 20) for number in range(3)]
    data = bytearray(compressed(plain(*zip([b"a", b"b", b"c"], codes, strict=True)), 3, method))
    assert [Path(path).read_bytes() for path in containers.extract(data, "good")] == codes
    data[24] ^= 1
    with pytest.raises(LinkError, match="do not match the hash"):
        containers.extract(data, "bad")
    assert os.listdir("bad") == []


def test_reading_ahead_keeps_the_order_and_stops_at_the_first_damage():
    codes = [bytes([number]) * (100_000 if number % 3 else 10) for number in range(30)]
    bundles = [bytearray(compressed(plain((b"gpu", code)), 3, 1)) for code in codes]
    bundles[20][24] ^= 1
    bundles[22][24] ^= 1
    with pytest.raises(LinkError, match=f"{sum(map(len, bundles[:20])):#x}"):
        containers.extract(b"".join(bundles), "out")
    assert [path.read_bytes() for path in sorted(Path("out").iterdir())] == codes[:20]


def test_the_error_names_the_file_the_place_and_the_cause():
    Path("cut").write_bytes(BUNDLE + bytes(9) + BUNDLE[:-1])
    assert command("fatbin", "extract", "cut", "-o", "out", status=1).stderr == (
        "fitlink: error: cut+0xb0: damaged container: "
        "gpu ends at byte 167, but there are only 166\n"
    )
    assert not Path("out").exists()


def test_a_container_may_come_through_a_pipe():
    listing = command(
        "fatbin", "list", "/dev/stdin", input=BUNDLE.decode("latin-1"), encoding="latin-1"
    )
    assert listing.stdout.splitlines()[-1].split() == ["total", "2", "80", "80"]


def test_names_decide_neither_where_files_go_nor_what_a_terminal_does():
    names = [
        b"../../escape",
        b"/tmp/escape",
        b"..",
        b"a\0b",
        b"\x1b[2J\n",
        b"x" * 999,
        b"..",
        b"\xff",
    ]
    Path("evil").write_bytes(plain(*((name, name) for name in names)))
    paths = containers.extract("evil", "out")
    assert sorted(os.listdir()) == ["evil", "out"]
    assert [Path("out", name).read_bytes() for name in sorted(os.listdir("out"))] == names
    assert len(paths) == len(names)
    assert "\x1b" not in command("fatbin", "list", "evil").stdout
