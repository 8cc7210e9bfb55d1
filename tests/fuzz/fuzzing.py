"""Mutating valid inputs of each kind. Each must give an output or a `LinkError`, and soon.

    python tests/fuzz/fuzzing.py COUNT [FIRST] [KIND...]

An input depends only on its kind and its number, so a finding is replayed by giving those.
"""

import faulthandler
import os
import random
import re
import sys
import tempfile
import traceback
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent))

from linking import compile_, write
from support import ROOT, run

import fitlink
from fitlink import containers, pack

SECONDS = 60
EDGES = [
    0,
    1,
    2,
    3,
    4,
    8,
    0x7F,
    0x80,
    0xFF,
    0xFF00,
    0xFFF1,
    0xFFF2,
    0xFFFF,
    2**31,
    2**32 - 1,
    2**63,
]
NUMBERS = [b"0", b"1", b"3", b"4", b"16", b"4K", b"1M", b"0x7fffffff", b"0xffffffffffffffff", b"-1"]
SOURCE = """
extern int absent __attribute__((weak));
int common, data = 3; static int zero[9]; const char *text = "text", *more = "more text";
int *pointers[] = {&data, zero, &absent};
#ifdef __linux__
__thread int local = 1; extern __thread int local2; __thread int local2;
#else
int local, local2;
#endif
__attribute__((section("named"))) int entry = 5; extern int __start_named[];
__attribute__((constructor(200), noinline)) static void early(void) { zero[data] = local2; }
__attribute__((noinline)) int pick(int n) {
  switch (n) { case 0: return common; case 1: return *text; case 2: return local;
    case 3: return __start_named[0]; case 4: early(); default: return zero[n]; }
}
void _start(void) { for (;;) data = pick(data); }
"""
INLINE = """struct Guard { ~Guard(); }; void risky();
inline int shared() { static int n; Guard g; risky(); return n++; }
int NAME() { return shared(); }"""
SCRIPT = b"""
MEMORY { ROM (rx) : ORIGIN = 0x1000, LENGTH = 64K  RAM (rw) : ORIGIN = 0x100000, LENGTH = 16K }
REGION_ALIAS("CODE", ROM) ENTRY(_start) EXTERN(pick)
SECTIONS {
  .text : ALIGN(16) { KEEP(*(.text._start)) *(SORT_BY_NAME(.text.*)) . = ALIGN(4); } >CODE =0xffff
  .rodata : SUBALIGN(8) { *(EXCLUDE_FILE(*crt*) .rodata .rodata.*) LONG(SIZEOF(.text)) } >ROM
  .init_array : { PROVIDE_HIDDEN(first = .); KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*))) } >ROM
  .data : { start = .; *(.data .data.*) FILL(1) . += 12; } >RAM AT>ROM
  source = LOADADDR(.data) + (DEFINED(data) ? 4 : MAX(2, 8) * 3 % 5);
  .bss (NOLOAD) : { *(.bss*) *(COMMON) } >RAM
  OVERLAY 0x200000 : AT(0x9000) { .one { BYTE(1) } .two { SHORT(2 << 3) } }
  ASSERT(start >= ORIGIN(RAM), "too low")
  /DISCARD/ : { *(.note*) }
}
"""
VERSIONS = b'V1 { global: pick; te?t*; extern "C++" { "f()"; }; local: *; }; V2 { data; } V1;'
WORDS = b"""-shared --gc-sections -z now -z max-page-size=4096 --hash-style=both -e "_start" -O 2
--defsym='alias=pick+4' --wrap=absent -soname lib\\ x.so -Ttext-segment=0x10000 --build-id=0x1234
--push-state --as-needed --pop-state --start-group x86.o --end-group -u data --threads=1 -S -X"""


def mutate_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        at, how = chance.randrange(len(data)), chance.random()
        if how < 0.35:
            data[at] ^= 1 << chance.randrange(8)
        elif how < 0.8:
            size = chance.choice([1, 2, 4, 8])
            at -= at % size
            value = chance.choice([*EDGES, chance.randrange(64), len(data)])
            data[at : at + size] = (value % 256**size).to_bytes(size, "little")
        elif how < 0.97:
            source, size = chance.randrange(len(data)) & ~3, chance.choice([4, 8, 24])
            piece = data[source : source + size]
            data[at & ~3 : (at & ~3) + len(piece)] = piece
        else:
            del data[at + 1 :]
    return bytes(data)


def mutate_text(text, chance):
    tokens = re.findall(rb"[\w.*]+|\s+|.", text, re.S)
    for _ in range(chance.choice([1, 1, 2])):
        at, how = chance.randrange(len(tokens)), chance.random()
        if how < 0.4:
            numbers = [i for i, token in enumerate(tokens) if token[:1].isdigit()] or [at]
            tokens[chance.choice(numbers)] = chance.choice(NUMBERS)
        elif how < 0.6:
            tokens[at] = chance.choice(tokens)
        elif how < 0.75:
            tokens[at] = b""
        elif how < 0.9:
            tokens[at] *= chance.choice([2, 3, 300])
        else:  # Never a slash, which could name a file outside the folder.
            tokens[at] += bytes([chance.randrange(256)]).replace(b"/", b"")
    return b"".join(tokens)


def built(name, *flags, source=SOURCE, compiler="gcc"):
    flags = ["-O1", "-fcommon", "-ffunction-sections", "-fdata-sections", *flags]
    return Path(compile_(name, source, *flags, compiler=compiler)).read_bytes()


def elf_inputs():
    one, two = (built(f"{n}.cc", "-fPIC", source=INLINE.replace("NAME", n)) for n in "fg")
    x86, arm = (
        built("x86.c", "-fPIC"),
        built(
            "arm.c", "-mthumb", "-mcpu=cortex-m3", "-funwind-tables", compiler="arm-none-eabi-gcc"
        ),
    )
    library = fitlink.link(
        [x86],
        shared=True,
        args=[
            "--version-script",
            write("v", VERSIONS),
            "-zmax-page-size=16",
            "-znoseparate-code",
            "-s",
        ],
    )
    user = built(
        "user.c",
        "-fno-pic",
        source="extern int data; int pick(int); int _start() { return pick(data); }",
    )
    lenient = ["--unresolved-symbols=ignore-all", "--no-stack-check"]
    gpu = ["--target=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-nogpulib", "-fPIC"]
    links = [
        (x86, [], ["-shared", "--gc-sections", "--eh-frame-hdr", "-z", "pack-relative-relocs"]),
        (built("static.c", "-g", "-gz", "-fPIC"), [], ["-static", "--build-id", "-M"]),
        (one, [two], ["-shared", "--eh-frame-hdr", "--icf=all"]),
        (two, [one], ["-r"]),
        (bytes(library.image), [user], []),
        (arm, [], [*lenient, "--gc-sections"]),
        (
            built("rv.c", "-march=rv32imac", "-mabi=ilp32", compiler="riscv64-unknown-elf-gcc"),
            [],
            lenient,
        ),
        (
            built("a64.c", "-fPIC", compiler="aarch64-linux-gnu-gcc-12"),
            [],
            ["-pie", "--fix-cortex-a53-843419"],
        ),
        (
            built("gpu.c", *gpu, source="int x; int f(void) { return x; }", compiler="clang-22"),
            [],
            ["-shared"],
        ),
    ]

    def attempt(chance):
        data, others, args = chance.choice(links)
        fitlink.link([*others, mutate_bytes(data, chance)], args=args)

    return attempt


def archives():
    members = [
        compile_(f"{name}.s", f".data\n.globl {name}\n{name}: .quad {uses}")
        for name, uses in (
            ("a", "a_member_with_a_long_name"),
            ("a_member_with_a_long_name", "0"),
            ("b", "a"),
        )
    ]
    seeds = []
    for flags in ("rcs", "rcS", "rcsT"):
        run("ar", flags, f"{flags}.a", *members)
        seeds.append(Path(f"{flags}.a").read_bytes())
    ways = [["-ua"], ["--whole-archive"]]
    return lambda chance: fitlink.link(
        [mutate_bytes(chance.choice(seeds), chance)], args=["-e0", *chance.choice(ways)]
    )


def scripts():
    arm = built("arm.c", "-mthumb", "-mcpu=cortex-m3", compiler="arm-none-eabi-gcc")
    x86 = built("x86.c", "-fPIC")

    def attempt(chance):
        if chance.random() < 0.85:
            fitlink.link([arm], script=mutate_text(SCRIPT, chance), args=["--no-stack-check"])
        else:
            fitlink.link([x86, b"VERSION {%s}" % mutate_text(VERSIONS, chance)], shared=True)

    return attempt


def response_files():
    built("x86.c", "-fPIC")
    return lambda chance: fitlink.link(
        args=["@" + write("words", mutate_text(WORDS, chance)), "-o", os.devnull]
    )


def gpu_containers():
    code = {"gfx942": b"one" * 60, "gfx90a": b"two" * 90}
    cubin = (
        b"\x7fELF\2\1\1\x41\x08".ljust(16, b"\0")
        + b"\2\0\xbe\0".ljust(33, b"\0")
        + b"Z".ljust(200, b"\0")
    )
    seeds = [containers.create(code, alignment=16, compress=packed) for packed in (False, True)]
    seeds += [
        containers.create(
            {"sm_90": cubin, "compute_90": b".version 8.0\n.target sm_90\n" * 9}, compress=packed
        )
        for packed in (False, True)
    ]
    seeds.append(pack.embed(seeds[0], symbol="s", section=".hip_fatbin", form="o"))
    return lambda chance: [
        entry.read() for entry in containers.read(mutate_bytes(chance.choice(seeds), chance))
    ]


def gpu_pruning():
    """A second pruning must find nothing to drop, and a refusal must leave no file."""
    code = {"gfx942": b"one" * 60, "gfx90a": random.Random(0).randbytes(4500)}
    ptx = b".version 8.0\n.target sm_70\n"
    seeds = [containers.create(code, alignment=16, compress=packed) for packed in (False, True)]
    fatbin = containers.create({"compute_80": ptx, "compute_90": ptx})
    seeds.append(seeds[0] + fatbin)
    write("bundle", seeds[0])
    source = '.section .hip_fatbin,"a"\na: .incbin "bundle"\nb: .incbin "bundle"\n'
    host = compile_("gpu.s", source + ".data\n.quad a, b\n.text\nlea b(%rip), %rax")
    run("ar", "rcs", "gpu.a", host)
    run("ld", "-shared", "--build-id", "-znoseparate-code", "-znorelro", host, "-o", "gpu.so")
    seeds += [Path(name).read_bytes() for name in (host, "gpu.a", "gpu.so")]

    def attempt(chance):
        Path("pruned").unlink(missing_ok=True)
        write("whole", mutate_bytes(chance.choice(seeds), chance))
        try:
            result = containers.prune("whole", ["gfx942"], "pruned")
        except fitlink.LinkError:
            assert not Path("pruned").exists()
            raise
        assert Path("pruned").stat().st_size == result.new_size <= result.size
        again = containers.prune("pruned", ["gfx942"], dry_run=True)
        assert not again.dropped

    return attempt


def module_blobs():
    leaf = pack.Module("leaf", b"leaf" * 40)
    root = pack.Module("_lib", imports=[pack.Module("a", b"a" * 99, imports=[leaf]), leaf])
    seeds = [
        pack.serialize(root),
        pack.save(root, form="o"),
        pack.save(root, form="o", system=True),
    ]
    return lambda chance: fitlink.load(mutate_bytes(chance.choice(seeds), chance))


def visa_objects():
    names = ("kernel", "mid", "lib")
    seeds = [(ROOT / f"tests/visa/samples/{name}.isa").read_bytes() for name in names]

    def attempt(chance):
        chosen = chance.choice(seeds)
        fitlink.link([mutate_bytes(each, chance) if each is chosen else each for each in seeds])

    return attempt


KINDS = {
    each.__name__: each
    for each in (
        elf_inputs,
        archives,
        scripts,
        response_files,
        gpu_containers,
        gpu_pruning,
        module_blobs,
        visa_objects,
    )
}


def campaign(kind, numbers):
    """Return how many inputs gave an output, and one number and traceback for each failing line."""
    attempt, outputs, findings = KINDS[kind](), 0, {}
    with open("current", "wb", buffering=0) as current:  # For finding the input after a crash.
        for number in numbers:
            os.pwrite(current.fileno(), b"%s %-9d\n" % (kind.encode(), number), 0)
            faulthandler.dump_traceback_later(SECONDS, exit=True, file=sys.__stderr__)
            try:
                attempt(random.Random(number))
                outputs += 1
            except fitlink.LinkError as refusal:
                assert str(refusal)
            except Exception as failure:
                line = traceback.extract_tb(failure.__traceback__)[-1]
                findings.setdefault(
                    (line.filename, line.lineno), (number, traceback.format_exc(-3))
                )
    faulthandler.cancel_dump_traceback_later()
    return outputs, list(findings.values())


def main(count, first="0", *kinds):
    faulthandler.enable()
    clean = True
    for kind in kinds or KINDS:
        os.chdir(tempfile.mkdtemp(prefix=f"fuzz-{kind}-"))
        outputs, findings = campaign(kind, range(int(first), int(first) + int(count)))
        print(f"{kind}: {outputs} of {count} gave an output, {len(findings)} findings", flush=True)
        for number, text in findings:
            print(f"input {number}: {text}", flush=True)
        clean &= not findings
    return not clean


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
