"""Images of over 2 GiB. The large inputs are sparse, so that these are quick."""

import json
import os
import struct
import sys
from pathlib import Path

import pytest
from linking import Elf, compile_, drive, ld, linker_folder, write
from support import run

GIB = 1 << 30
THROWER = 'extern "C" int unwound(int n) { try { throw n; } catch (int caught) { return caught; } }'
AARCH64 = "aarch64-linux-gnu-g++-12"


def blob(name, section, size, flags="a", rest="", compiler="gcc"):
    """An object whose symbol `name` is `size` bytes: 17, zeros, 25."""
    source = f'.section {section},"{flags}",@progbits\n.globl {name}\n{name}: .byte 17\n{rest}'
    path = compile_(f"{name}.s", source, "-Wa,--noexecstack", compiler=compiler)
    elf = Elf(path)
    index = elf.file.get_section_index(section)
    with open(path, "r+b") as file:
        file.seek(elf.file["e_shoff"] + 64 * index + 24)
        file.write(struct.pack("<QQ", 1 << 16, size))
        for offset, byte in ((0, b"\x11"), (size - 1, b"\x19")):
            file.seek((1 << 16) + offset)
            file.write(byte)
    return path


def wrapper(name, size, section=".wrappers"):
    """Only 64-bit pointers lead to the blob, as in the wrappers that GPU compilers emit."""
    return f""".section {section},"aw"\n.balign 8\n.globl {name}_ends
        {name}_ends: .quad {name}, {name} + {size - 1}"""


def program(declarations, checks, *flags, compiler="g++"):
    body = " && ".join([*checks, "unwound(42) == 42", "!zeros[9]"])
    source = f"""{THROWER} char zeros[10]; extern "C" {{ {declarations} }}
        int main() {{ return !({body}); }}"""
    return compile_("main.cc", source, *flags, compiler=compiler)


def through_wrappers(*names, **options):
    declarations = "".join(f"extern char *{name}_ends[2];" for name in names)
    checks = [f"*{name}_ends[0] + *{name}_ends[1] == 42" for name in names]
    return program(declarations, checks, **options)


def wrapped(name, section, size, flags="a", **options):
    return blob(name, section, size, flags, wrapper(name, size), **options)


def link(*arguments, compiler="g++", **options):
    """Like `drive`, which would read the whole output."""
    return run(compiler, f"-B{linker_folder()}", *arguments, "-o", "out", **options)


def sections(path="out"):
    """The names in address order, and then the unloaded ones."""
    rows = run("readelf", "-SW", path).stdout.splitlines()
    return [row.partition("]")[2].split()[0] for row in rows if row.startswith("  [")][2:]


def is_far(name):
    names = sections()
    return names.index(name) > names.index(".bss")


@pytest.mark.parametrize("kind", ["-pie", "-no-pie", "-static", "-static-pie"])
@pytest.mark.parametrize(("section", "flags"), [(".nv_fatbin", "a"), ("never_seen", "aw")])
def test_a_named_section_moves_whole(section, flags, kind):
    files = [wrapped(name, section, GIB + GIB // 8, flags) for name in "ab"]
    link(through_wrappers("a", "b"), *files, kind)
    run("./out")
    assert is_far(section)
    assert sections().count(section) == 1
    assert not is_far(".wrappers")
    assert os.stat("out").st_blocks * 512 < 32 << 20


def test_the_layout_is_conventional_when_all_is_in_reach():
    link(through_wrappers("a"), wrapped("a", ".hip_fatbin", GIB))
    run("./out")
    assert not is_far(".hip_fatbin")


def test_a_shared_library():
    main = compile_(
        "lib.cc",
        f"""{THROWER} extern char *a_ends[2];
        extern "C" int total() {{ return unwound(*a_ends[0] + *a_ends[1]); }}""",
        "-fPIC",
    )
    link("-shared", main, wrapped("a", ".hip_fatbin", 3 * GIB))
    drive(write("m.c", "int total(void); int main() { return total(); }"), "./out", output="main")
    run("./main", status=42)


@pytest.mark.parametrize("kind", ["-pie", "-no-pie", "-static"])
def test_a_payload_that_code_refers_to_lies_across_the_edge(kind):
    size = 2 * GIB + GIB // 8
    main = program(
        f"extern const char a[]; extern char *b_ends[2]; volatile long last = {size - 1};",
        ["a[0] + a[last] == 42", "*b_ends[1] == 25"],
    )
    link(main, blob("a", ".rodata", size), wrapped("b", ".rodata.b", GIB), kind)
    run("./out")
    names = sections()
    assert names.index(".bss") < names.index(".edge.rodata") == names.index(".far.rodata") - 1


@pytest.mark.parametrize("kind", ["-pie", "-no-pie"])
def test_a_load_from_the_got_is_relaxed_only_within_reach(kind):
    main = program("extern const char a[], b[];", ["a[0] + b[0] == 34"], "-fPIC")
    link(main, blob("a", ".weights", 3 * GIB), blob("b", ".weights", GIB), kind)
    run("./out")
    code = run("objdump", "--disassemble=main", "out").stdout.splitlines()
    assert [line for line in code if "lea" in line and line.endswith("<a>")]
    assert not [line for line in code if line.endswith("<b>")]


def test_start_and_stop_symbols_follow_the_section():
    declarations = (
        "extern char __start_set[], __stop_set[]; char *ends[] = {__start_set, __stop_set};"
    )
    main = program(declarations, [f"ends[1] - ends[0] == {3 * GIB}", "ends[1][-1] == 25"])
    link(main, blob("a", "set", 3 * GIB))
    run("./out")


@pytest.mark.parametrize("model", ["medium", "large"])
@pytest.mark.parametrize("kind", [["-fPIE", "-pie"], ["-fno-pic", "-no-pie"]])
def test_code_models(model, kind):
    declarations = (
        f"char first[{3 * GIB}], second[{GIB}]; extern const char table[1 << 20] = {{5}};"
    )
    main = program(
        declarations,
        [f"++first[{3 * GIB - 1}] + ++second[9] + table[zeros[0]] == 7"],
        f"-mcmodel={model}",
        kind[0],
    )
    link(main, kind[1])
    run("./out")


def test_a_section_marked_large_is_always_far():
    link(through_wrappers("a"), wrapped("a", ".mine", 4096, "al"))
    run("./out")
    assert is_far(".mine")


def test_five_gib_on_aarch64():
    main = through_wrappers("a", compiler=AARCH64)
    link(main, wrapped("a", ".hip_fatbin", 5 * GIB, compiler=AARCH64), compiler=AARCH64)
    run("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "out")
    assert is_far(".hip_fatbin")


def test_memory_does_not_grow_with_a_section():
    """The section is real data, with relocations at its end, so it is neither holes nor a copy."""
    size = 300 << 20
    ld_command = [
        f"{linker_folder()}/ld",
        "-shared",
        blob("a", ".weights", size, "aw", ".quad a"),
        "-o",
        "out",
    ]
    with open("a.o", "r+b") as file:
        file.seek(1 << 16)
        file.writelines(b"\1" * (1 << 20) for _ in range(size >> 20))
    probe = """import os, sys
print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"""
    assert int(run(sys.executable, "-c", probe, *ld_command).stdout) < 100 << 10
    assert os.stat("out").st_size > size
    for path in ("a.o", "out"):
        os.remove(path)


@pytest.mark.parametrize("linker", ["bfd", "lld"])
@pytest.mark.parametrize("size", [4096, 2 * GIB + 4096])
def test_other_linkers_can_use_the_script(linker, size):
    """They would write every byte, so this large section is all zeros."""
    source = f""".section ".odd name","aw",@nobits\na: .zero {size}\n{wrapper("a", size)}
        .bss\nb: .zero {size}\n{wrapper("b", size)}"""
    files = [
        compile_("a.s", source),
        program("extern char *a_ends[2], *b_ends[2];", ["!*a_ends[1]", "!*b_ends[1]"]),
    ]
    link(*files, "-Wl,--write-far-script=far.ld")
    run("./out")
    os.symlink(run("which", {"bfd": "ld.bfd", "lld": "ld.lld-22"}[linker]).stdout.strip(), "ld")
    run("g++", "-B.", *files, "-T", "far.ld", "-o", "theirs")
    run("./theirs")
    assert (".far.bss" in sections("theirs")) == (size > GIB)


def test_a_users_insert_wins():
    script = """SECTIONS {
        .hipFatBinSegment : { *(.hipFatBinSegment) }
        .hip_gpubin_handle : { *(.hip_gpubin_handle) }
        .hip_fatbin : { *(.hip_fatbin) }
    } INSERT AFTER .bss;"""
    rest = (
        wrapper("a", 3 * GIB, ".hipFatBinSegment") + '\n.section .hip_gpubin_handle,"aw"\n.quad 0'
    )
    main = program("extern char *a_ends[2];", ["*a_ends[1] == 25"], "-g")
    link(main, blob("a", ".hip_fatbin", 3 * GIB, rest=rest), "-T", write("s.ld", script))
    run("./out")
    names = [name for name in sections() if name != ".comment"]
    after = names[names.index(".bss") :]
    assert after[:4] == [".bss", ".hipFatBinSegment", ".hip_gpubin_handle", ".hip_fatbin"]
    assert after[4].startswith(".debug_")


def test_one_error_when_no_layout_can_work():
    main = program("extern const char a[], b[];", ["a[0] + b[0] == 34"])
    message = link(
        main, blob("a", ".one", 3 * GIB), blob("b", ".two", 5 * GIB // 2), status=1
    ).stderr
    assert message.count("fitlink: error") == 1
    head, source, destination, _, largest, *rest = message.splitlines()
    distance = int(head.split("must span ")[1].split()[0])
    assert 5 * GIB // 2 < distance < 5 * GIB // 2 + (1 << 20)
    assert head.endswith(f"bytes, and reaches {2**31 - 1}")
    assert "R_X86_64_" in head
    assert source.startswith("  from: ")
    assert destination.startswith("  to: ")
    assert largest == f"    .two: {5 * GIB // 2} bytes, from b.o ({5 * GIB // 2})"
    assert "-mcmodel=medium" in "".join(rest)
    assert not Path("out").exists()


def test_a_users_script_is_never_rearranged():
    script = "SECTIONS { .text : { *(.text) }\n.big : { *(.big) } .data : { *(.data) } }"
    code = compile_("c.s", ".globl _start\n_start: mov x(%rip), %eax\n.data\nx: .long 0")
    failed = ld(code, blob("a", ".big", 3 * GIB), "-T", write("s.ld", script), status=1)
    assert "from: c.o, in .text+0x2\n  to: .data, from c.o" in failed.stderr
    assert "s.ld:2" in failed.stderr


def test_the_report_gives_the_headroom_and_what_moved():
    code = ".globl _start\n_start: mov x(%rip), %eax\n.bss\n.zero 1000000\n.globl x\nx: .long 0"
    ld(compile_("c.s", code), blob("a", ".big", 3 * GIB), "--report=r.json", "-o", "out")
    report = json.loads(Path("r.json").read_text())
    addresses = {
        row.split()[2]: int(row.split()[0], 16) for row in run("nm", "out").stdout.splitlines()
    }
    distance = addresses["x"] - (addresses["_start"] + 6)
    assert report["headroom"] == [
        {
            "type": "R_X86_64_PC32",
            "from": "c.o, in .text+0x2",
            "to": "x, in .bss, from c.o",
            "distance": distance,
            "bytes_left": 2**31 - 1 - distance,
        }
    ]
    [moved] = report["moved"]
    assert (moved["section"], moved["size"]) == (".big", 3 * GIB)
    assert "no short relocation" in moved["reason"]
