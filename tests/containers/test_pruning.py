"""Pruning: what is kept, and that each kind of host still runs and finds its containers."""

import base64
import hashlib
import os
import random
import struct
import sys
import zipfile
import zlib
from pathlib import Path

import pytest
import zstandard
from linking import Elf, compile_, drive, ld, write
from manual import examples, python, shell
from support import command, run

from fitlink import LinkError, containers
from fitlink.containers.pruning.scanning import find_operands

KINDS = {"compute": 1, "sm": 2, "lto": 8, "other": 77}
SIZE = 100_000
MAIN = r"""
#include <stdio.h>
struct wrapper { int magic, version; unsigned long *container, *unused; };
extern struct wrapper wrappers[3];
int show(void) {  /* The size of each fatbin, and a byte of its first entry. */
  for (int i = 0; i < 3; i++)
    printf("%lu:%c ", wrappers[i].container[1], ((char *)wrappers[i].container)[80]);
  return 0;
}
"""
# Text and small numbers in the C library look like addresses near the usual 0x400000.
STATIC = "-static -Wl,-Ttext-segment=0x1d900000"
SHOWN = f"{SIZE + 64}:a {SIZE + 64}:b {SIZE + 64}:c "


def entry(name, payload=b"payload!"):
    kind, _, number = name.partition("_")
    flags = {"a": 0x100000, "f": 0x200000}.get(number[-1], 0)
    fields = KINDS[kind], 0x101, 64, len(payload), int(number.rstrip("af")), flags
    return struct.pack("<HHIQ12xI8xQ16x", *fields) + payload


def fatbin(*entries):
    body = b"".join(entries)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def three_gpus(letter):
    fills = {"sm_80": b"x", "sm_90": letter.encode(), "sm_100": b"y"}
    return fatbin(*(entry(name, fill * SIZE) for name, fill in fills.items()))


def host(extra="", pointers="abc", compiler="gcc"):
    """An object with three fatbins and their wrappers, laid out as nvcc's are."""
    lines = ['.section .nv_fatbin,"a"', ".p2align 3"]
    for name in "abc":
        lines += [f'fat_{name}: .incbin "{write(name, three_gpus(name))}"']
        lines += [f".size fat_{name}, . - fat_{name}"]
    lines += ['.section .nvFatBinSegment,"aw"', ".p2align 3", ".globl wrappers", "wrappers:"]
    lines += [f".long 0x466243b1, 1; .quad fat_{name}, 0" for name in pointers]
    lines += [extra, '.section .note.GNU-stack,""']
    return compile_("host.s", "\n".join(lines), compiler=compiler)


def program(*flags, extra="", main="int main() { return show(); }", compiler="gcc"):
    objects = [write("main.c", MAIN + main), host(extra, compiler=compiler)]
    run(compiler, *objects, *flags, "-o", "whole")


def architectures(path):
    return " ".join(each.architecture for each in containers.read(path))


def refusal(*arguments, **options):
    before = sorted(os.listdir())
    with pytest.raises(LinkError) as caught:
        containers.prune(*arguments, **options)
    assert sorted(os.listdir()) == before
    return str(caught.value)


@pytest.mark.parametrize(
    ("present", "gpus", "kept"),
    [
        ("sm_80 sm_86 sm_90 compute_80", "sm_89", "sm_86"),
        ("sm_80 sm_86 sm_90 compute_80", "sm_80,sm_90", "sm_80 sm_90"),
        ("sm_80 compute_75 compute_80 compute_100", "sm_90", "compute_80"),
        ("sm_80 compute_80", "sm_80,compute_80", "sm_80 compute_80"),
        ("sm_90 sm_90a compute_90", "sm_90", "sm_90 sm_90a"),
        ("sm_100a sm_100f sm_120f", "sm_103", "sm_100f"),
        ("compute_80 compute_90a compute_100f", "sm_120", "compute_80"),
        ("compute_90 compute_100f", "sm_103", "compute_100f"),
        ("sm_80 sm_86 sm_87", "sm_89", "sm_86 sm_87"),
        ("sm_80 sm_86 compute_80", "sm_87", "sm_86 compute_80"),
        ("sm_80 sm_90 lto_80 lto_90 other_70", "sm_90", "sm_90 lto_90 unknown"),
        ("gfx90a:xnack+ gfx90a:xnack- gfx942", "gfx90a", "gfx90a:xnack+ gfx90a:xnack-"),
        ("gfx90a:xnack+ gfx90a:xnack- gfx942", "gfx90a:sramecc+:xnack-", "gfx90a:xnack-"),
        ("gfx1100 gfx11-generic gfx12-generic", "gfx1100", "gfx1100"),
        ("gfx1100 gfx11-generic gfx12-generic", "gfx1151", "gfx11-generic"),
        ("gfx1100 gfx11-generic gfx12-generic", "gfx1172", "gfx11-generic"),
        ("gfx942:xnack+ gfx9-4-generic gfx9-generic", "gfx942", "gfx942:xnack+ gfx9-4-generic"),
        ("gfx908 gfx9-generic gfx99-generic", "gfx908", "gfx908 gfx99-generic"),
    ],
)
def test_what_the_runtime_would_load_is_kept(present, gpus, kept):
    if present.startswith("gfx"):
        containers.create(dict.fromkeys(present.split(), b"code"), "whole", host=False)
    else:
        write("whole", fatbin(*map(entry, present.split())))
    containers.prune("whole", [gpus], "pruned")
    assert architectures("pruned") == kept


def test_concatenated_entries_stay_together():
    members = b"".join(
        struct.pack("<HHIQ12xI32x", 2, 0x101, 8 * index, 8, number)
        for index, number in enumerate([80, 90])
    )
    packed = zstandard.compress(b"eighty..ninety..")
    padded = packed + bytes(-len(packed) % 8)
    fields = 0x100, 0x101, 200, len(padded), len(packed), 64, 0x8011, 16, 2, 136
    group = struct.pack("<HHIQII16xQ8xQII", *fields) + members + padded
    write("whole", fatbin(entry("sm_75"), group, entry("sm_100")))
    assert set(containers.prune("whole", ["sm_90"], "pruned").dropped) == {"sm_75", "sm_100"}
    assert Path("pruned").read_bytes() == fatbin(group)
    containers.prune("whole", ["sm_100"], "pruned")
    assert Path("pruned").read_bytes() == fatbin(entry("sm_100"))


@pytest.mark.parametrize("compress", [False, True])
def test_a_pruned_bundle_is_the_one_that_would_be_created(compress):
    code = {name: random.Random(name).randbytes(5000) for name in ("gfx90a", "gfx942", "gfx1100")}
    containers.create(code, "whole", compress=compress)
    containers.prune("whole", ["gfx942"], "pruned")
    expected = containers.create({"gfx942": code["gfx942"]}, compress=compress)
    assert Path("pruned").read_bytes() == expected


def test_an_old_compressed_bundle_keeps_its_version():
    plain = containers.create({"gfx90a": random.Random(0).randbytes(999), "gfx942": b"code"})
    packed = zlib.compress(plain)
    write("whole", b"CCOB" + struct.pack("<HHIIQ", 2, 0, 24 + len(packed), len(plain), 0) + packed)
    containers.prune("whole", ["gfx942"], "pruned")
    assert Path("pruned").read_bytes()[:8] == b"CCOB\2\0\0\0"
    assert [each.read() for each in containers.read("pruned")] == [b"", b"code"]


def test_a_container_with_nothing_is_reported_and_a_file_with_nothing_is_refused():
    write("whole", fatbin(entry("sm_80")) + fatbin(entry("sm_90")))
    result = command("fatbin", "prune", "whole", "--keep=sm_90", "-o", "pruned")
    assert "1 container has nothing for sm_90" in result.stderr
    assert Path("pruned").read_bytes() == fatbin() + fatbin(entry("sm_90"))
    assert "no code that sm_75 could load" in refusal("whole", ["sm_90", "sm_75"], "out")
    assert "'h100' is not a GPU" in refusal("whole", ["h100"], "out")


@pytest.mark.parametrize(
    "flags",
    [
        "-pie",
        "-no-pie",
        STATIC,
        "-Wl,-z,pack-relative-relocs",
        "-Wl,-z,noseparate-code,-z,max-page-size=0x200000,--emit-relocs",
        "-fuse-ld=gold",
    ],
)
def test_a_pruned_program_runs_and_can_be_stripped_and_patched(flags):
    program(*flags.split())
    result = containers.prune("whole", ["sm_90"], "pruned")
    assert not result.warnings
    assert result.new_size == os.path.getsize("pruned") < result.size - 0.98 * 6 * SIZE
    assert run("strip", "pruned", "-o", "stripped").stderr == ""
    assert os.path.getsize("stripped") < result.new_size
    assert run("./pruned").stdout == run("./stripped").stdout == SHOWN
    if flags not in (STATIC, "-no-pie"):  # The second needs a later patchelf than Debian 12's.
        run("patchelf", "--set-rpath", "/long" * 50, "pruned")
        assert run("./pruned").stdout == SHOWN


def test_an_aarch64_program_runs_and_what_its_code_addresses_stays():
    code = ".text\nadrp x0, fat_b\nadd x0, x0, :lo12:fat_b"
    program(*STATIC.split(), extra=code, compiler="aarch64-linux-gnu-gcc-12")
    result = containers.prune("whole", ["sm_90"], "pruned")
    assert [each.code for each in result.warnings] == ["container-pinned"]
    assert result.new_size < result.size - 3 * SIZE
    assert run("qemu-aarch64", "pruned").stdout == SHOWN


@pytest.mark.parametrize("linker", ["gnu", "fitlink"])
def test_a_pruned_library_loads_after_patchelf_and_a_second_pruning(linker):
    words = ["-shared", "-fPIC", write("main.c", MAIN), host()]
    drive(*words, output="whole") if linker == "fitlink" else run("gcc", *words, "-o", "whole")
    containers.prune("whole", ["sm_90", "sm_100"], "half")
    run("patchelf", "--set-rpath", "$ORIGIN/" + "x" * 200, "half")
    containers.prune("half", ["sm_90"], "pruned")
    assert os.path.getsize("pruned") < os.path.getsize("whole") - 5 * SIZE
    run("patchelf", "--set-soname", "librenamed.so", "pruned")
    assert (
        run(sys.executable, "-c", "import ctypes; ctypes.CDLL('./pruned').show()").stdout == SHOWN
    )


def test_two_sections_of_one_segment_both_shrink():
    program(extra='.section __nv_relfatbin,"a"\n.p2align 3\n.incbin "a"')
    result = containers.prune("whole", ["sm_90"], "pruned")
    assert result.new_size < result.size - 0.98 * 8 * SIZE
    assert architectures("pruned") == "sm_90 sm_90 sm_90 sm_90"
    run("strip", "pruned")
    assert run("./pruned").stdout == SHOWN


@pytest.mark.parametrize(
    ("instruction", "flags", "pins"),
    [
        ("lea fat_c(%rip), %rax", "-pie", 0),
        ("mov $fat_c, %eax", "-no-pie", 1),
        ("mov 1f(%rip), %rax; .data; .p2align 3; 1: .quad fat_c; .text", "-no-pie", 1),
        (
            "movabs $fat_c@GOTOFF, %rax; lea _GLOBAL_OFFSET_TABLE_(%rip), %rdx; add %rdx, %rax",
            "-pie",
            1,
        ),
    ],
)
def test_code_that_takes_a_containers_address_still_finds_it(instruction, flags, pins):
    main = "char *third(void); int main() { return third()[80]; }"
    program(flags, extra=f".text\n.globl third\nthird: {instruction}\nret", main=main)
    assert len(containers.prune("whole", ["sm_90"], "pruned").warnings) == pins
    run("./pruned", status=ord("c"))
    containers.prune("host.o", ["sm_90"], "pruned.o")
    run("gcc", flags, "main.c", "pruned.o", "-o", "linked")
    run("./linked", status=ord("c"))


def test_a_container_that_nothing_is_seen_to_use_keeps_its_address():
    run("gcc", "-shared", host(pointers="ac"), "-o", "whole")
    assert containers.prune("whole", ["sm_90"], "pruned").warnings[0].code == "container-pinned"
    assert containers.read("pruned")[1].origin.offset == len(three_gpus("a"))


@pytest.mark.parametrize(
    ("extra", "flags", "compiler"),
    [
        (".data\n.quad fat_b + 80", "-pie", "gcc"),
        (".text\nlea fat_b + 80(%rip), %rax", "-pie", "gcc"),
        (
            ".text\nadrp x0, fat_b+80\nadd x0, x0, :lo12:fat_b+80",
            "-pie",
            "aarch64-linux-gnu-gcc-12",
        ),
    ],
)
def test_a_reference_to_the_inside_of_a_container_is_refused(extra, flags, compiler):
    program(flags, extra=extra, compiler=compiler)
    for file in ("whole", "host.o"):
        assert "refers to byte 80 of this container" in refusal(file, ["sm_90"], "out")


@pytest.mark.parametrize(
    ("code", "flags"),
    [
        ("mov $fat_b+80, %eax; mov (%rax), %al", "-no-pie"),
        ("movq $fat_b+80, -8(%rsp); mov -8(%rsp), %rax; mov (%rax), %al", "-no-pie"),
        ("mov 1f, %rax; mov (%rax), %al; .data; .p2align 3; 1: .quad fat_b+80; .text", "-no-pie"),
        ("mov 1f, %rax; mov (%rax), %al; .data; .byte 1; 1: .quad fat_b+80; .text", "-no-pie"),
        (
            "mov 1f, %eax; mov (%rax), %al; .data; .align 4; 1: .long fat_b+80, 7; .text",
            "-no-pie",
        ),
        ("movzbl fat_b+80, %eax", "-no-pie"),
        ("movabs fat_b+80, %al", "-no-pie"),
        ("xor %edi, %edi; movzbl fat_b+80(%rdi), %eax", "-no-pie"),
        ("movzbl fat_b+80(%rip), %eax", "-pie"),
        ("pinsrb $0, fat_b+80(%rip), %xmm0; movd %xmm0, %eax", "-pie"),
        ("ret; vpalignr $1, fat_b+80(%rip), %ymm0, %ymm0", "-pie"),
        ("ret; vmovups fat_b+80(%rip), %zmm0", "-pie"),
        (".fill 5000, 2, 0xc085; movzbl fat_b+80(%rip), %eax", "-pie"),
        ("ret; testw $1, fat_b+80(%rip)", "-pie"),
        ("ret; movabs $fat_b@GOTOFF+80, %rax", "-pie"),
    ],
)
def test_a_container_that_is_used_inside_with_no_relocation_stays_whole(code, flags):
    main = "char byte(void); int main() { return byte(); }"
    program(flags, extra=f".text\n.globl byte\nbyte: mov $'x', %al; {code}\nret", main=main)
    result = containers.prune("whole", ["sm_90"], "pruned")
    assert "may use its byte 80;" in str(result.warnings[0])
    assert architectures("pruned") == "sm_90 sm_80 sm_90 sm_100 sm_90"
    run("./pruned", status=ord("x"))


def test_bytes_that_only_look_like_an_operand_keep_nothing_whole():
    calls = ".rept 40; mov -256(%rbp), %rdi; .byte 0xe8, 0x56, 0xd4, 0x03, 0x05; .endr"
    lookalike = ".byte 0x48, 0xb8, 0x8b, 0x05; .long fat_b + 80 - . - 4; .short 0"
    program("-pie", extra=f".text\n{calls}\n{lookalike}")
    assert not containers.prune("whole", ["sm_90"], "pruned").warnings


@pytest.mark.parametrize(
    "code",
    [
        "adrp x0, fat_b+80; ldrb w0, [x0, :lo12:fat_b+80]",
        "adrp x0, fat_b+80; ldr x1, [x0, :lo12:fat_b+80]",
        "adr x0, fat_b+80",
        "ldr x0, fat_b+80",
    ],
)
def test_an_aarch64_load_from_inside_a_container_is_refused(code):
    program("-pie", extra=f".text\n{code}", compiler="aarch64-linux-gnu-gcc-12")
    assert "refers to byte 80 of this container" in refusal("whole", ["sm_90"], "out")


@pytest.mark.parametrize(
    "code",
    [
        ".xword fat_b+80",
        "movz x3, :abs_g0_nc:fat_b+80; mov x4, 1; movk x3, :abs_g1_nc:fat_b+80",
        "movz x3, :abs_g2:fat_b+80; movk x3, :abs_g1_nc:fat_b+80; movk x3, :abs_g0_nc:fat_b+80",
    ],
)
def test_an_address_in_aarch64_code_keeps_its_container_whole(code):
    program("-no-pie", extra=f".text\n{code}", compiler="aarch64-linux-gnu-gcc-12")
    warnings = containers.prune("whole", ["sm_90"], "out").warnings
    assert any("may use its byte 80;" in each.message for each in warnings)


@pytest.mark.parametrize(
    ("use", "flags", "compiler"),
    [
        (".text; lea fat_b(%rip), %rdi; mov $(fat_c - fat_b), %esi", "-pie", "gcc"),
        (".text; mov $fat_b, %edi; mov $(fat_c - fat_b + 1), %esi", "-no-pie", "gcc"),
        (".data; .quad fat_b, fat_c - fat_b", "-pie", "gcc"),
        (".data; .p2align 3; .quad fat_b, fat_c - fat_b", "-Wl,-z,pack-relative-relocs", "gcc"),
        (".globl fat_b, b_size; b_size = fat_c - fat_b", "-rdynamic", "gcc"),
        (
            f".text; adr x0, fat_b; mov w1, {len(three_gpus('b')) & 0xFFFF}; movk w1, 4, lsl 16",
            "-pie",
            "aarch64-linux-gnu-gcc-12",
        ),
    ],
)
def test_a_container_whose_size_the_program_has_stays_whole(use, flags, compiler):
    program(flags, extra=use, compiler=compiler)
    for file in ("whole", "host.o"):
        warning = containers.prune(file, ["sm_90"], "pruned").warnings[0]
        assert f"a copy of its size, {len(three_gpus('b'))}" in warning.message
        assert architectures("pruned") == "sm_90 sm_80 sm_90 sm_100 sm_90"


def test_the_size_that_packing_records_stays_true():
    write("k.fatbin", three_gpus("a"))
    words = "pack", "k.fatbin", "--symbol=k", "--section=.nv_fatbin", "-o", "k.o"
    command(*words)
    assert not containers.prune("k.o", ["sm_90"], dry_run=True).dropped
    command(*words, "--size-symbol=")
    assert containers.prune("k.o", ["sm_90"], dry_run=True).dropped


def test_an_archive_links_through_its_index():
    later = compile_("show.c", MAIN)
    run("ar", "rcs", "whole.a", host(), later)
    result = containers.prune("whole.a", ["sm_90"], "pruned.a")
    assert result.new_size < result.size - 6 * SIZE
    run("gcc", write("main.c", "int show(); int main() { return show(); }"), "pruned.a")
    assert run("./a.out").stdout == SHOWN
    assert f"{SIZE + 80:016x} r fat_b" in run("nm", "-S", "pruned.a").stdout


def test_clangs_own_library_is_pruned(hipcc):
    for name in ("one", "two"):
        hipcc(name, f"{name}.o", "--offload-arch=gfx1100", "--offload-arch=gfx90a")
    run("gcc", "-shared", "one.o", "two.o", "-o", "whole")
    assert not containers.prune("whole", ["gfx90a"], "pruned").warnings
    before = [each.read() for each in containers.read("whole") if each.architecture != "gfx1100"]
    after = containers.read("pruned")
    assert [each.read() for each in after] == before
    sections = Elf("pruned").sections
    starts = {sections[".hip_fatbin"]["sh_addr"] + each.origin.offset for each in after}
    assert starts <= {each["r_addend"] for each in sections[".rela.dyn"].iter_relocations()}


def test_a_link_prunes_its_inputs():
    run("ar", "rcs", "libgpu.a", host())
    words = [write("main.c", MAIN + "int main() { return show(); }"), "libgpu.a"]
    drive(*words, "-Wl,--keep-gpu=sm_90")
    assert run("./out").stdout == SHOWN
    ld("-r", "host.o", "--keep-gpu=sm_80", "-o", "r.o")
    assert architectures("r.o") == "sm_80 sm_80 sm_80"
    assert "no code that sm_75" in drive(*words, "-Wl,--keep-gpu=sm_75", status=1).stderr
    drive(write("plain.c", "int main() {}"), "-Wl,--keep-gpu=sm_90")


def record_row(name, data):
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(data)}\n"


def wheel_files(code):
    files = {"p/k.fatbin": code, "p/__init__.py": b"pass"}
    record = "".join(record_row(*pair) for pair in files.items()) + "p-1.dist-info/RECORD,,\n"
    return files | {"p-1.dist-info/RECORD": record.encode()}


def test_a_wheels_record_is_made_true():
    with zipfile.ZipFile("whole.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in wheel_files(three_gpus("a")).items():
            wheel.writestr(name, data)
    containers.prune("whole.whl", ["sm_90"], "pruned.whl")
    with zipfile.ZipFile("pruned.whl") as wheel:
        files = {name: wheel.read(name) for name in wheel.namelist()}
    assert files == wheel_files(fatbin(entry("sm_90", b"a" * SIZE)))
    write("cut.whl", Path("whole.whl").read_bytes()[:-30])
    assert "damaged wheel" in refusal("cut.whl", ["sm_90"], "out.whl")


def test_a_folder_is_pruned_whole_or_not_at_all():
    def contents(folder):
        return {name: Path(folder, name).read_bytes() for name in whole}

    whole = wheel_files(three_gpus("a"))
    for name, data in whole.items():
        write(f"tree/{name}", data)
    os.symlink("k.fatbin", "tree/p/link")
    containers.prune("tree", ["sm_90"], "copy")
    assert os.readlink("copy/p/link") == "k.fatbin"
    assert "exists already" in refusal("tree", ["sm_90"], "copy")
    write("tree/z.fatbin", three_gpus("a")[:-1])
    assert "damaged container" in refusal("tree", ["sm_90"], "out")
    assert "damaged container" in refusal("tree", ["sm_90"], in_place=True)
    assert contents("tree") == whole
    os.unlink("tree/z.fatbin")
    containers.prune("tree", ["sm_90"], in_place=True)
    assert contents("tree") == contents("copy") == wheel_files(fatbin(entry("sm_90", b"a" * SIZE)))


def test_the_input_changes_only_when_asked():
    write("whole", three_gpus("a"))
    assert "would replace an input" in refusal("whole", ["sm_90"], "./whole")
    assert "give either" in refusal("whole", ["sm_90"])
    shown = command("fatbin", "prune", "whole", "--keep=sm_90", "--dry-run", "-o", "out").stdout
    assert f"would save {2 * (SIZE + 64)} bytes" in shown
    assert (os.listdir(), Path("whole").read_bytes()) == (["whole"], three_gpus("a"))


CUT_SHORT = """
import os, sys
from fitlink import LinkError, containers
from fitlink.containers.pruning import jobs, wheels

def cut_first(*arguments):
    os.truncate("tree/p/k.fatbin", 0)
    return step(*arguments)

module = jobs if hasattr(jobs, sys.argv[1]) else wheels
step = getattr(module, sys.argv[1])
setattr(module, sys.argv[1], cut_first)
try:
    containers.prune("tree", ["sm_90"], "out")
except LinkError as failure:
    print(failure)
"""


@pytest.mark.parametrize("step", ["plan_file", "record_fields"])
@pytest.mark.parametrize("copies", [1, 5])
def test_an_input_that_is_cut_short_does_not_kill_the_caller(step, copies):
    for name, data in wheel_files(three_gpus("a") * copies).items():
        write(f"tree/{name}", data)
    assert "it changed while it was pruned" in run(sys.executable, "-c", CUT_SHORT, step).stdout
    assert os.listdir() == ["tree"]


@pytest.mark.parametrize("seed", range(20))
def test_the_search_of_code_misses_no_place(seed):
    chance = random.Random(seed)
    code = b"".join(chance.choices([b"\x48\x8d\x05", b"\0", b"\x48", b"\x8d"], k=seed * 4))
    expected = [at + 3 for at in range(len(code) - 6) if code.startswith(b"\x48\x8d\x05", at)]
    assert find_operands(memoryview(code), 0xFFFFFF, 0x058D48, 3, 0, 1 << 32, 0) == expected


def test_the_examples_in_the_manual():
    run("gcc", "-shared", host(), "-o", "libcurand.so.10")
    run("ar", "rcs", "libcurand_static.a", "host.o")
    compile_("main.c", MAIN + "int main() { return show(); }")
    Path("site-packages").mkdir()
    write("site-packages/k.hipfb", containers.create({"gfx942": b"kept", "gfx90a": b"dropped"}))
    shell("export LIBRARY_PATH=.\n", *examples("docs/pruning.md", "sh"))
    assert architectures("pruned.so") == architectures("a.out") == "sm_90 sm_90 sm_90"
    assert b"dropped" not in Path("site-packages/k.hipfb").read_bytes()
    python(*examples("docs/pruning.md", "python"))
