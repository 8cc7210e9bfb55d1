"""--compress-debug-sections. Other tools must get back just what an uncompressed link holds."""

import random
from pathlib import Path

import pytest
from linking import Elf, compile_, write
from support import run

import fitlink

SOURCE = "static int twice(int n) { return 2 * n; } int start(int n) { return twice(n); }"


def debugging(path):
    return {name: each.data() for name, each in Elf(path).sections.items() if ".debug" in name[:6]}


@pytest.mark.parametrize("method", ["zlib", "zstd"])
@pytest.mark.parametrize("compiler", ["gcc", "arm-none-eabi-gcc"])
@pytest.mark.parametrize("kind", [["-e", "start"], ["-r"], ["-e", "start", "--emit-relocs"]])
def test_other_tools_get_the_contents_back(method, compiler, kind):
    flags = ["-mcpu=cortex-m3"] * (compiler != "gcc")
    write("noise", random.Random(0).randbytes(1_200_000).hex())  # Three shards.
    objects = [
        compile_("a.c", SOURCE, "-g", *flags, compiler=compiler),
        compile_(
            "b.s", '.section .debug_large; .incbin "noise"; .long start', *flags, compiler=compiler
        ),
    ]
    fitlink.link(objects, args=kind, output="plain")
    arguments = [*kind, f"--compress-debug-sections={method}"]
    packed = bytes(fitlink.link(objects, args=[*arguments, "--threads=1"], output="packed").image)
    assert bytes(fitlink.link(objects, args=[*arguments, "--threads=3"]).image) == packed
    assert len(packed) < 1_600_000
    for tool in ("llvm-objcopy-22", compiler.replace("gcc", "objcopy")):
        run(tool, "--decompress-debug-sections", "packed", "unpacked")
        assert debugging("unpacked") == debugging("plain") != {}


def test_an_unknown_method_is_refused():
    with pytest.raises(fitlink.LinkError, match="expected none, zlib or zstd"):
        fitlink.link(args=["--compress-debug-sections=zlib-gnu"])


def compressed_input(method):
    """Noise, and then zeros of which a few compressed bytes hold many pieces."""
    contents = random.Random(0).randbytes(300_000) + bytes(2_000_000) + b"end"
    write("contents", contents)
    compile_("a.s", '.section .debug_large; .incbin "contents"')
    run("llvm-objcopy-22", f"--compress-debug-sections={method}", "a.o")
    return contents


@pytest.mark.parametrize("method", ["zlib", "zstd"])
def test_a_large_input_is_decompressed(method):
    contents = compressed_input(method)
    fitlink.link(["a.o"], args=["-e0"], output="out")
    assert debugging("out") == {".debug_large": contents}


@pytest.mark.parametrize("method", ["zlib", "zstd"])
@pytest.mark.parametrize("excess", [-1_000_000, -1, 1])
def test_an_input_of_another_size_than_it_claims_is_refused(method, excess):
    size = len(compressed_input(method))
    claimed = (size + excess).to_bytes(8, "little")
    damaged = Path("a.o").read_bytes().replace(size.to_bytes(8, "little"), claimed)
    with pytest.raises(fitlink.LinkError, match=f"does not hold the {size + excess} bytes"):
        fitlink.link([damaged], args=["-e0"])
