"""AArch64 Linux programs under qemu, and the code that the linker adds to them."""

import functools
import re
import struct

import pytest
from linking import Elf, compile_, drive, write
from support import run
from targets.arm.machines import AARCH64, assemble, call, link, oracle, refusal, veneers

import fitlink

GCC, GXX = "aarch64-linux-gnu-gcc-12", "aarch64-linux-gnu-g++-12"
cross = functools.partial(compile_, compiler=GCC)
DT_PAC_PLT, DT_VARIANT_PCS = 0x70000003, 0x70000005  # pyelftools has no names for these.
FIX = "--fix-cortex-a53-843419"

LIBRARY = r"""
__thread int theirs = 20;
static __thread int hidden[2] = {1, 2};
int counter = 5;
static int slow(void) { return 3; }
static void *choose(void) { return slow; }
int chosen(void) __attribute__((ifunc("choose")));
int step(void) { return ++theirs + ++hidden[0] + hidden[1] + counter; }
void *address_of_step(void) { return step; }
"""
PROGRAM = r"""
#include <stdio.h>
extern __thread int theirs;
extern int counter;
__thread int ours = 100;
__thread char aligned[70000] __attribute__((aligned(256)));
int step(void), chosen(void);
void *address_of_step(void);
void missing(void) __attribute__((weak));
int main(void) {
    counter += 1, theirs += 1, aligned[69999] += 1;
    int sum = step();
    printf("%d %d %d %d %d", sum, theirs, ours++, chosen(), address_of_step() == step);
    printf(" %d %d\n", (int)((long)aligned % 256) + aligned[69999], missing == 0);
}
"""
EXPECTED = "32 22 100 3 1 1 1\n"


def qemu(program="./out", **options):
    emulator = ["qemu-aarch64", "-cpu", "max", "-L", "/usr/aarch64-linux-gnu"]
    return run(*emulator, "-E", "LD_LIBRARY_PATH=.", program, **options)


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("-fno-pie", "-static"),
        ("-fPIC", "-static"),
        ("-fPIC -mtls-dialect=trad", "-static"),
        ("-fno-pie -mcmodel=large", "-static"),
        ("-fPIC -mcmodel=tiny", "-static"),
        ("-fpic", "-static-pie"),
        ("-fPIC", "-pie"),
    ],
)
def test_one_file(code, kind):
    objects = [
        cross(f"{n}.c", text, "-O2", *code.split()) for n, text in enumerate([PROGRAM, LIBRARY])
    ]
    drive(*objects, kind, "-Wl,--gc-sections", compiler=GCC)
    assert qemu().stdout == EXPECTED


@pytest.mark.parametrize(
    ("code", "library_code", "options"),
    [
        ("-fPIE", "-fPIC", "-pie"),
        ("-fPIC", "-fPIC", "-pie -Wl,-z,now,-z,pack-relative-relocs"),
        ("-fno-pie", "-fPIC -mtls-dialect=trad", "-no-pie"),
        ("-fno-pie -mcmodel=large", "-fpic -ftls-model=initial-exec", "-no-pie"),
        ("-fPIC -mcmodel=tiny", "-fPIC -mcmodel=tiny", "-pie -Wl,-z,max-page-size=4096"),
    ],
)
def test_with_a_library(code, library_code, options):
    library = cross("l.c", LIBRARY, "-O2", *library_code.split())
    drive(library, "-shared", compiler=GCC, output="libl.so")
    drive(cross("p.c", PROGRAM, "-O2", *code.split()), "-L.", "-ll", *options.split(), compiler=GCC)
    assert qemu().stdout == EXPECTED


def test_clang_s_objects():
    flags = ["--target=aarch64-linux-gnu", "-O2", "-g", "-fPIC"]
    flags += ["-mllvm", "-aarch64-elf-ldtls-generation"]
    library = compile_("l.c", LIBRARY, *flags, compiler="clang-22")
    program = compile_("p.c", PROGRAM, *flags, compiler="clang-22")
    drive(library, "-shared", compiler=GCC, output="libl.so")
    for inputs in (["libl.so"], [library]):
        drive(program, *inputs, compiler=GCC)
        assert qemu().stdout == EXPECTED


@pytest.mark.parametrize("kind", ["-static", "-pie"])
def test_exceptions(kind):
    source = """
    struct Guard { int &n; ~Guard() { n += 2; } };
    [[gnu::noipa]] void fail(int &n) { Guard guard{n}; throw 40; }
    int main() { int n = 0; try { fail(n); } catch (int more) { return n + more; } }
    """
    drive(cross("a.cc", source, "-O2"), kind, compiler=GXX)
    qemu(status=42)


DESCRIPTOR_CALLS = {
    "tiny": "ldr x1, :tlsdesc:value; adr x0, :tlsdesc:value",
    "large": """adrp x2, _GLOBAL_OFFSET_TABLE_; add x2, x2, :lo12:_GLOBAL_OFFSET_TABLE_
        movz x0, :tlsdesc_off_g1:value; movk x0, :tlsdesc_off_g0_nc:value
        .tlsdescldr value; ldr x1, [x2, x0]; .tlsdescadd value; add x0, x2, x0""",
}


@pytest.mark.parametrize("model", DESCRIPTOR_CALLS)
def test_descriptors_of_the_other_code_models(model):
    source = f"""function main; mov x9, x30; {DESCRIPTOR_CALLS[model]}
    .tlsdesccall value; blr x1; mrs x1, tpidr_el0; ldr w0, [x1, x0]; ret x9"""
    assemble(AARCH64, source)
    data = '.section .tdata, "awT"; .space 70000; .globl value; value: .word 42'
    assemble(AARCH64, data, "b")
    drive("b.o", "-shared", compiler=GCC, output="libb.so")
    drive("a.o", "b.o", "-shared", "-Wl,-z,max-page-size=4096", compiler=GCC, output="libab.so")
    for inputs in (["a.o", "b.o"], ["a.o", "libb.so"], ["libab.so"]):
        drive(*inputs, compiler=GCC)
        qemu(status=42)


def test_a_thunk_reaches_the_plt():
    source = '__attribute__((section(".far"))) int main(void) { return __builtin_puts("far") & 0; }'
    drive(cross("a.c", source), "-Wl,--section-start=.far=0x20000000", compiler=GCC)
    assert qemu().stdout == "far\n"
    assert "__puts_veneer" in Elf().symbols


def marked(features):
    words = f".word 4, 16, 5, 0x554e47, 0xc0000000, 4, {features}, 0"
    return f'.section .note.gnu.property, "a", %note; .balign 8; {words}; .text\n'


def features(elf):
    note = elf.sections.get(".note.gnu.property")
    return struct.unpack_from("<I", note.data(), 24)[0] if note else 0


@pytest.mark.parametrize(("left", "right"), [(3, 3), (3, 1), (2, 3), (1, 2), (3, None)])
def test_features_are_those_of_every_input(left, right):
    assemble(AARCH64, marked(left) + "bl other")
    assemble(AARCH64, marked(right) if right else "", "b")
    ours, theirs = link("a.o", "b.o", "-shared"), oracle("lld", "a.o", "b.o", "-shared")
    assert features(ours) == features(theirs) == left & (right or 0)
    assert len(ours.tags("DT_AARCH64_BTI_PLT")) == len(theirs.tags("DT_AARCH64_BTI_PLT"))
    assert len(ours.segments_of("PT_GNU_PROPERTY")) == bool(features(ours))


def test_forcing_bti_names_the_files_without_it():
    assemble(AARCH64, marked(1))
    assemble(AARCH64, "", "b")
    linked = fitlink.link(["a.o", "b.o"], args=["-shared", "-zforce-bti"])
    assert features(Elf(linked.image)) == 1
    assert [(each.code, each.place) for each in linked.warnings] == [("no-bti", "b.o")]
    assert refusal("a.o", "b.o", "-shared", "-zbti-report=error").place == "b.o"


def test_guarded_code_runs_through_thunks_and_the_plt():
    """qemu enforces BTI: the program dies if `far` is reached indirectly without a landing pad."""
    source = """
    function _start; hint 34; bl far; BRANCH; bl exit
    .section .far, "ax"; function far; mov x0, 42; ret
    """
    options = ["/usr/aarch64-linux-gnu/lib/libc.so.6", "--section-start=.far=20000000", "-oout"]
    assemble(AARCH64, marked(1) + source.replace("BRANCH", "nop"))
    assert "__far_landing" in link("a.o", *options).symbols
    qemu(status=42)
    assemble(AARCH64, marked(1) + source.replace("BRANCH", "ldr x1, =far; blr x1"))
    link("a.o", *options)
    qemu(status=-4, preexec_fn=no_core_file)


def no_core_file():
    import resource  # Windows has none.

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def mnemonics(section):
    write("code", section.data())
    listing = run("aarch64-linux-gnu-objdump", "-D", "-bbinary", "-maarch64", "code").stdout
    return [word for word in re.findall(r"\t\w{8} \t(\w+)", listing) if word != "nop"]


@pytest.mark.parametrize("options", [[], ["-zpac-plt"]])
@pytest.mark.parametrize("guarded", [0, 1])
def test_the_plt_is_gnu_ld_s(guarded, options):
    assemble(AARCH64, marked(guarded) + "function _start; bl puts; bl exit")
    arguments = ["a.o", "/usr/aarch64-linux-gnu/lib/libc.so.6", *options]
    ours, theirs = link(*arguments), oracle(AARCH64, *arguments)
    assert mnemonics(ours.sections[".plt"]) == mnemonics(theirs.sections[".plt"])
    assert len(ours.tags(DT_PAC_PLT)) == len(options)


@pytest.mark.parametrize("mark", ["", ".variant_pcs other"])
def test_the_loader_is_told_of_variant_calls(mark):
    assemble(AARCH64, f"{mark}\nbl other")
    assert len(link("a.o", "-shared").tags(DT_VARIANT_PCS)) == bool(mark)


def erratum_program(offset, sequence):
    return f"""
    .balign 4096; function _start; mov x2, sp; b 1f; .org {offset}
    1: adrp x1, value; {sequence}; 2: ret
    .data; .balign 8; .space 0x128; value: .quad 42
    """


LOAD = "ldr x0, [x1, :lo12:value]"


@pytest.mark.parametrize(
    ("offset", "sequence", "count"),
    [
        (0xFF8, f"ldr x3, [x2]; {LOAD}", 1),
        (0xFFC, f"str x3, [x2]; {LOAD}", 1),
        (0x1FF8, f"stp x3, x4, [x2]; add x4, x4, 1; {LOAD}", 1),
        (0xFFC, f"ldr x3, [x2]; ldr x3, [x1]; {LOAD}", 1),
        (0xFF4, f"ldr x3, [x2]; {LOAD}", 0),
        (0x1000, f"ldr x3, [x2]; {LOAD}", 0),
        (0xFF8, f"add x4, x4, 1; {LOAD}", 0),
        (0xFF8, f"ldp x3, x4, [x2]; {LOAD}", 0),
        (0xFF8, f"ldr x3, [x2]; nop; nop; {LOAD}", 0),
    ],
)
def test_erratum_843419(offset, sequence, count):
    assemble(AARCH64, erratum_program(offset, sequence))
    ours = link("a.o", FIX)
    assert (call(AARCH64, ours), len(veneers(ours))) == (42, count)
    assert sum("843419" in name for name in oracle("lld", "a.o", FIX).symbols) == count
    assert veneers(link("a.o")) == []


def test_constants_that_look_like_the_erratum_are_left_alone():
    assemble(
        AARCH64, ".balign 4096; nop; .org 0xff8; .word 0x90000001, 0xf9400043, 0xf9400020; nop"
    )
    assert link("a.o", FIX).sections[".text"].data() == link("a.o").sections[".text"].data()


def test_no_erratum_is_left_after_stubs_move_the_code():
    """Every third instruction starts a sequence, in sections that follow one another."""
    body = f".rept 1500; adrp x1, value; ldr x3, [x2]; {LOAD}; .endr"
    parts = [f'.section .p{n}, "ax"; p{n}: {body}; b p{n + 1}' for n in range(6)]
    end = "p6: ret; .data; .balign 8; value: .quad 42"
    assemble(AARCH64, "\n".join(["function _start; mov x2, sp; b p0", *parts, end]))
    elf = link("a.o", FIX)
    assert call(AARCH64, elf) == 42
    starts = [
        (section, offset)
        for section in (elf.sections[f".p{n}"] for n in range(6))
        for offset in range(0, 1500 * 12, 12)
        if (section["sh_addr"] + offset) % 4096 >= 0xFF8
    ]
    assert len(starts) > 10
    assert all(section.data()[offset + 11] >> 2 == 0b000101 for section, offset in starts)


def test_erratum_835769():
    source = """function _start; mov x1, 5; mov x0, 2
    str x1, [sp]; madd x0, x1, x1, x0; str x1, [sp]; mul x0, x0, x1
    nop; msub x0, x1, x1, x0; ret"""
    assemble(AARCH64, source)
    elf = link("a.o", "--fix-cortex-a53-835769")
    assert (call(AARCH64, elf), len(veneers(elf))) == (110, 1)
