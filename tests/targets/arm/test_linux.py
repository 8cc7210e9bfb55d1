"""Programs for 32-bit Arm Linux, and position-independent ones for Cortex-M."""

import struct

import pytest
from linking import Elf, compile_, drive, ld, write
from support import run
from targets.arm.machines import assemble, call, link, refusal

GCC, GXX = "arm-linux-gnueabihf-gcc-12", "arm-linux-gnueabihf-g++-12"
CLANG = "--target=arm-linux-gnueabihf"
QEMU = ("qemu-arm", "-L", "/usr/arm-linux-gnueabihf", "-E", "LD_LIBRARY_PATH=.")

LIBRARY = """
struct Failure { virtual ~Failure(); int code; };
Failure::~Failure() {}
thread_local int shared_count = 5;
static thread_local int own[2] = {1, 2};
int plain = 30;
int callback(int);
static int chosen() { return 7; }
extern "C" void *choose() { return (void *)chosen; }
int picked() __attribute__((ifunc("choose")));
int bump(int i) { return own[i]++ + ++shared_count + picked(); }
int relay(int x) { return callback(x); }
void *address() { return (void *)bump; }
void fail(int code) { Failure f; f.code = code; throw f; }
"""
PROGRAM = """
#include <pthread.h>
#include <stdio.h>
struct Failure { virtual ~Failure(); int code; };
extern __thread int shared_count;
extern int plain;
thread_local int mine = 3;
int bump(int), relay(int), picked();
void *address(), fail(int);
static int fast() { return 100; }
extern "C" void *resolve() { return (void *)fast; }
int local() __attribute__((ifunc("resolve")));
int (*volatile pointer)() = local;
__attribute__((noinline)) int callback(int x) { return x ? bump(x) : 0; }
static void *work(void *) { mine += bump(0); return (void *)(long)(mine + shared_count); }
int main() {
  pthread_t thread; void *result;
  pthread_create(&thread, 0, work, 0);
  pthread_join(thread, &result);
  try { fail(relay(1)); } catch (const Failure &f) { printf("%d ", f.code); }
  printf("%ld %d %d %d %d %d\\n", (long)result, mine, shared_count, plain + picked(),
         local() + pointer(), address() == (void *)bump);
}
"""
KINDS = {"static": ["-static"], "pie": ["-pie"], "fixed": ["-no-pie"]}


@pytest.mark.parametrize(
    ("compiler", "flags", "library_state", "program_state"),
    [
        (GXX, [], "-mthumb", "-marm"),
        (GXX, ["-mtls-dialect=gnu2"], "-marm", "-mthumb"),
        (GXX, ["-mtls-dialect=gnu2"], "-mthumb", "-marm"),
        ("clang++-22", [CLANG], "-marm", "-mthumb"),
    ],
)
def test_a_cxx_program_with_a_library(compiler, flags, library_state, program_state):
    compile_("a.cc", LIBRARY, "-O2", "-fPIC", *flags, library_state, compiler=compiler)
    drive("-shared", "a.o", *flags, compiler=compiler, output="liba.so")
    # With -fPIC, the linker sees the general forms of thread-local access.
    models = {"static": "-fPIE", "pie": "-fPIC", "fixed": "-fno-pie"}
    for kind, options in KINDS.items():
        compile_("b.cc", PROGRAM, "-O2", models[kind], *flags, program_state, compiler=compiler)
        drive("b.o", "a.o" if kind == "static" else "liba.so", *flags, *options, compiler=compiler)
        assert run(*QEMU, "out").stdout == "15 23 3 6 37 200 1\n", kind
    assert Elf().file["e_flags"] == 0x0500_0400
    assert run("eu-elflint", "--gnu-ld", "liba.so").stdout == "No errors\n"


SEQUENCES = {
    "arm": ("add r0, pc, r0", 0, "R_ARM_TLS_DESCSEQ"),
    "thumb": ("add r0, pc", 1, "R_ARM_THM_TLS_DESCSEQ"),
}


@pytest.mark.parametrize("state", SEQUENCES)
def test_descriptors_written_inline(state):
    steps = f"; .reloc ., {SEQUENCES[state][2]}, x; ".join(
        ["1:", SEQUENCES[state][0], "ldr r1, [r0, 4]", "blx r1"]
    )
    load = "mrc p15, 0, r1, c13, c0, 3; ldr r0, [r0, r1]; pop {r4, pc}"
    constant = f".balign 4; 2: .word x(tlsdesc) + (. - 1b + {SEQUENCES[state][1]})"
    source = f".{state}; function get; push {{r4, lr}}; ldr r0, 2f; {steps}; {load}; {constant}"
    assemble("cortex-a9", source, "get")
    compile_("x.c", "__thread int pad = 1, x = 42;", compiler=GCC)
    compile_("main.c", "int get(void); int main(void) { return get(); }", compiler=GCC)
    ld("-shared", "x.o", "-o", "libx.so")
    ld("-shared", "x.o", "get.o", "-o", "libget.so")
    for inputs in (["get.o", "x.o"], ["get.o", "libx.so"], ["libget.so"]):
        drive("main.o", *inputs, compiler=GCC)
        run(*QEMU, "out", status=42)


def test_a_static_pie_relocates_itself():
    """Debian's glibc has no start-up file for one, so this program applies its own table."""
    source = """
    extern char __ehdr_start[] __attribute__((visibility("hidden")));
    extern unsigned _DYNAMIC[] __attribute__((visibility("hidden")));
    static int answer(void) { return 42; }
    int (*volatile pointer)(void) = answer;
    void _start(void) {
      unsigned base = (unsigned)__ehdr_start, *row = 0, size = 0;
      for (unsigned *tag = _DYNAMIC; *tag; tag += 2)
        if (*tag == 17) row = (unsigned *)(base + tag[1]); else if (*tag == 18) size = tag[1];
      for (; size; size -= 8, row += 2) *(unsigned *)(base + *row) += base;
      register int status asm("r0") = pointer();
      asm volatile("movs r7, #1; svc 0" :: "r"(status));
    }
    """
    compile_("a.c", source, "-O2", "-fPIE", CLANG, compiler="clang-22")
    drive("a.o", "-nostdlib", "-static-pie", CLANG, compiler="clang-22")
    assert not Elf().segments_of("PT_INTERP")
    run("qemu-arm", "out", status=42)


def test_a_library_must_pass_floats_as_the_program_does():
    source = "float half(float x) { return x / 2; }"
    ld("-shared", compile_("hard.c", source, "-fPIC", compiler=GCC), "-o", "libhard.so")
    soft = compile_("soft.c", "void _start(void) {}", "-mfloat-abi=softfp", compiler=GCC)
    assert "libhard.so passes floats in FPU registers" in refusal(soft, "libhard.so").message
    elf = link(soft, "-pie")
    assert elf.file["e_flags"] == 0x0500_0200
    assert elf.segments_of("PT_INTERP")[0].get_interp_name() == "/lib/ld-linux.so.3"


def test_only_a_link_for_linux_searches_its_folders():
    assemble("cortex-a9", "function _start; bl exit")
    assert "cannot find" in refusal("a.o", "-lc").message
    assert link("a.o", "-lc", "-marmelf_linux_eabi").tags("DT_NEEDED")[0].needed == "libc.so.6"


def test_the_unwinder_finds_its_index_whatever_phdrs_lists():
    assemble("cortex-a9", ".globl _start; .fnstart; bx lr; .cantunwind; .fnend")
    write("x.ld", "PHDRS { code PT_LOAD; } SECTIONS { .text : { *(.text) } :code }")
    elf = link("a.o", "-Tx.ld")
    [index] = elf.segments_of("PT_ARM_EXIDX")
    assert index["p_vaddr"] == elf.sections[".ARM.exidx"]["sh_addr"]
    assert elf.symbols["_start"]["st_shndx"] == "SHN_UNDEF"


def test_an_absolute_address_in_code_is_refused_in_a_pie():
    assemble("cortex-a9", ".arm; movw r0, #:lower16:x; .data; x: .word 0")
    assert refusal("a.o", "-pie").code == "not-pic"


def test_a_cortex_m_module_lists_its_pointers():
    source = "char area[4]; char *cursor = area; int f(void) { return *cursor; } void *again = f;"
    flags = "-mcpu=cortex-m4", "-fpie", "-msingle-pic-base", "-mno-pic-data-is-text-relative"
    elf = link(compile_("a.c", source, *flags, compiler="arm-none-eabi-gcc"), "-pie")
    rows = elf.sections[".rel.dyn"].iter_relocations()
    words = {row["r_offset"]: elf.read(row["r_offset"], 4) for row in rows}
    slot = elf.sections[".got"]["sh_addr"]
    places = {elf.address("cursor"): "area", elf.address("again"): "f", slot: "cursor"}
    assert words == {at: elf.address(name).to_bytes(4, "little") for at, name in places.items()}


def test_cortex_m_has_a_plt_in_thumb():
    """The slot is unbound, so the call goes on through the header to the resolver's word."""
    source = (
        "function _start; mov r5, lr; bl import; function resolver; mov r0, ip; pop {r1}; bx r5"
    )
    elf = link(assemble("cortex-m4", source), "-shared")
    slots, image = elf.sections[".got.plt"], bytearray(elf.file.stream.getvalue())
    struct.pack_into("<I", image, slots["sh_offset"] + 8, elf.address("resolver"))
    assert call("cortex-m4", Elf(image)) == slots["sh_addr"] + 12
