"""Every form, judged by a program that prints what it finds."""

import os
import random
import sys
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from linking import drive, linker_folder
from support import command, run

from fitlink import LinkError, containers
from fitlink.elf import constants as elf
from fitlink.elf import object_writer as writer
from fitlink.elf.image import Image
from fitlink.pack import embed
from fitlink.pack.machines import machine_named
from fitlink.targets.cpus import X86_64Cpu

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
DUMP = """
#include <stdint.h>
#include <stdio.h>
extern const unsigned char blob[];
extern const unsigned long long blob_size;
int main(void) {
  const unsigned char *volatile start = blob;
  FILE *seen = fopen("seen", "wb");
  fwrite(start, 1, blob_size, seen);
  return fclose(seen) || (uintptr_t)start % ALIGNMENT;
}
"""
AWKWARD = bytes(range(256)) + b'??/ ??= \\" \0007 \x01f */ %s {x} \\\n'
BLOBS = {"empty": b"", "one": b"\xff", "large": AWKWARD + random.Random(0).randbytes(1_200_000)}


def linkable(form):
    """Compile what `fitlink pack` wrote, if it needs compiling."""
    if form == "ll":
        run("llc-22", "-filetype=obj", "-relocation-model=pic", "blob.ll", "-o", "blob.o")
    elif form in ("c", "cpp"):
        run("gcc", *STRICT, "-trigraphs", "-c", f"blob.{form}")
    return "./blob.so" if form == "so" else "blob.o"


def seen_by_a_program(form, alignment=16):
    Path("main.c").write_text(DUMP)
    run(
        "gcc", f"-DALIGNMENT={alignment}", "-fPIC", "main.c", linkable(form), "-Wl,--fatal-warnings"
    )
    run("./a.out")
    return Path("seen").read_bytes()


@pytest.mark.parametrize("size", BLOBS)
@pytest.mark.parametrize("form", ["o", "so", "c", "cpp", "ll"])
def test_every_form_gives_a_program_the_same_bytes(form, size):
    Path("data").write_bytes(BLOBS[size])
    command("pack", "data", "--symbol", "blob", "-o", f"blob.{form}")
    assert seen_by_a_program(form) == BLOBS[size]
    assert embed(BLOBS[size], symbol="blob", form=form) == Path(f"blob.{form}").read_bytes()


@settings(max_examples=10)
@given(st.lists(st.sampled_from(b'?\\"/=07af\0\n\xff'), max_size=600).map(bytes))
def test_no_run_of_bytes_confuses_a_literal(data):
    for form in ("c", "ll"):
        embed(data, f"blob.{form}", symbol="blob", section=".mine")
        image = Image(Path(linkable(form)).read_bytes())
        assert image.contents(image.section(b".mine")) == data + b"\0" * (form == "c")


@pytest.mark.parametrize("form", ["o", "so", "c", "ll"])
def test_the_section_and_the_alignment_can_be_chosen(form):
    embed(AWKWARD, f"blob.{form}", symbol="blob", section=".weights", alignment=2048)
    assert seen_by_a_program(form, 2048) == AWKWARD
    section = Image.open(linkable(form)).section(b".weights")
    assert (section.alignment, section.flags) == (2048, elf.SHF_ALLOC)


@pytest.mark.parametrize("form", ["o", "c", "ll"])
def test_a_blob_above_the_threshold_is_marked_large(form, monkeypatch):
    monkeypatch.setattr(writer, "HUGE", 100)
    for size, large in [(100, False), (101, True)]:
        embed(b"x" * size, f"blob.{form}", symbol="blob")
        assert seen_by_a_program(form) == b"x" * size
        section = Image.open("blob.o").section(b".lrodata")
        assert bool(section and section.flags & X86_64Cpu.large_flag) == large


def sparse(name, size):
    with open(name, "wb") as file:
        file.write(b"first")
        file.seek(size - 4)
        file.write(b"last")


@pytest.mark.parametrize("form", ["o", "so"])
def test_five_gibibytes_stream_keep_their_holes_and_run(form):
    size = 5 << 30
    sparse("data", size)
    tracemalloc.start()
    embed("data", f"blob.{form}", symbol="blob")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20 << 20
    assert os.stat(f"blob.{form}").st_blocks < 1 << 16
    Path("main.c").write_text(
        """#include <stdio.h>
        extern const char blob[];
        extern const unsigned long long blob_size;
        int main(void) { printf("%llu %.5s %.4s", blob_size, blob, blob + blob_size - 4); }"""
    )
    # A build id would have to hash all those zeros.
    run("gcc", f"-B{linker_folder()}", "-fPIC", "main.c", f"./blob.{form}", "-Wl,--build-id=none")
    assert run("./a.out").stdout == f"{size} first last"


@pytest.mark.parametrize(("output", "target"), [("blob.o", "cortex-m4"), ("blob.c", None)])
def test_a_blob_that_the_form_cannot_hold_is_refused(output, target):
    sparse("data", 4 << 30)
    with pytest.raises(LinkError, match=str(4 << 30)):
        embed("data", output, symbol="blob", target=target)
    assert os.listdir() == ["data"]


def test_pipes_work_at_both_ends():
    Path("data").write_bytes(BLOBS["large"])
    pack = f"{sys.executable} -m fitlink pack --symbol blob --form o -o /dev/stdout"
    run("sh", "-c", f"cat data | {pack} /dev/stdin | cat >one; {pack} data | cat >two")
    assert Path("one").read_bytes() == Path("two").read_bytes() == embed("data", symbol="blob")


@pytest.mark.parametrize("language", ["c", "c++", "ir"])
@pytest.mark.parametrize("triple", ["x86_64-pc-windows-msvc", "x86_64-w64-mingw32"])
def test_windows_exports_the_symbols(triple, language):
    form = "ll" if language == "ir" else "c"
    embed(
        b"abc", "source", symbol="blob", section=".mine", register="add", form=form, target=triple
    )
    assembly = run(
        *["clang-22", f"--target={triple}", f"-x{language}", *STRICT, "-Wno-override-module"],
        *["-O2", "-S", "source", "-o", "-"],
    ).stdout.lower()
    assert "export:blob,data" in assembly and "export:blob_size,data" in assembly
    assert ".crt$xcu" in assembly or ".ctors" in assembly


@pytest.mark.parametrize(
    ("form", "symbol"),
    [
        *((form, name) for form in ("o", "c", "ll") for name in ("", "a b", "a\0b", "a\n", "a@V1")),
        *(("c", name) for name in ("1a", "a.b", "a-b", "é", "class", "int", "linux", "__LINE__")),
        ("c", "x[1];int main(){}//"),
        *(("ll", name) for name in ('a"b', "llvm.used", "0", ".Ltmp")),
    ],
)
def test_a_symbol_that_the_form_cannot_spell_is_refused(form, symbol):
    roles = ["symbol", "size_symbol", "register"] if symbol else ["symbol"]
    for role in roles:
        with pytest.raises(LinkError, match="cannot name a symbol"):
            embed(b"x", f"out.{form}", **{"symbol": "fine", role: symbol})
    assert not os.listdir()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--section", 'a"))'], "must consist of"),
        (["--section", ".bss.x"], "is reserved"),
        (["--align", "3"], "not a power of two"),
        (["--size-symbol", "blob"], "given to two symbols"),
        (["--target", "x86_64-pc-windows-msvc"], "cannot write an object for"),
        (["--target", "aarch64_be-linux-gnu"], "cannot write an object for"),
        (["--target", "armv7eb-none-eabi"], "cannot write an object for"),
        (["--like", "data.c"], "not an ELF file"),
        (["-o", "out.txt"], "must be one of"),
        (["-o", "data.c"], "would replace an input"),
        (["-o", "absent/out.o"], "cannot write"),
    ],
)
def test_a_bad_request_is_refused(words, message):
    Path("data.c").write_bytes(b"data")
    result = command("pack", "data.c", "--symbol=blob", "-o", "out.o", *words, status=1)
    assert message in result.stderr
    assert os.listdir() == ["data.c"] and Path("data.c").read_bytes() == b"data"


def test_a_packed_bundle_is_found_in_its_object():
    bundle = containers.create({"gfx942": b"code"})
    embed(bundle, "k.o", symbol="__hip_fatbin_1f", section=".hip_fatbin", alignment=4096)
    assert [entry.read() for entry in containers.read("k.o")] == [b"", b"code"]


def test_the_object_for_a_binary_input_is_gnu_lds():
    Path("a b-é.txt").write_bytes(b"hello")
    run("ld", "-r", "-b", "binary", "./a b-é.txt", "-o", "gnu.o")
    head = writer.binary_head("./a b-é.txt".encode(), 5, machine_named("x86_64"))
    Path("ours.o").write_bytes(head + b"hello")
    assert run("nm", "ours.o").stdout == run("nm", "gnu.o").stdout
    assert "hello" in run("objdump", "-s", "-j.data", "ours.o").stdout


@pytest.mark.parametrize("size", BLOBS)
def test_the_linker_takes_binary_inputs(size):
    Path("data.bin").write_bytes(BLOBS[size])
    Path("main.c").write_text(
        """#include <stdio.h>
        extern char _binary_data_bin_start[], _binary_data_bin_end[];
        int main(void) {
          fwrite(_binary_data_bin_start, 1, _binary_data_bin_end - _binary_data_bin_start, stdout);
        }"""
    )
    drive("main.c", "-Wl,-b,binary,data.bin,-b,default")
    run("sh", "-c", "./out >seen")
    assert Path("seen").read_bytes() == BLOBS[size]
