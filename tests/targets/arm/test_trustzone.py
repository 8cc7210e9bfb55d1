"""Secure gateways and import libraries."""

from pathlib import Path

import pytest
from linking import Elf, compile_, drive, ld, write
from support import run
from targets.arm.machines import assemble, boot, link, oracle, refusal, veneers

import fitlink

M33 = "cortex-m33"
START = 0x1010_0000
PLACES = ["-Ttext=10000000", f"--section-start=.gnu.sgstubs={START:x}", "-e0"]
WRITE = ["--cmse-implib", "--out-implib=new.o"]

# On qemu's AN505, the upper half of the first memory is given to the non-secure program.
SECURE = r"""
#include <arm_cmse.h>
#define WORD(address) (*(volatile unsigned *)(address))
__attribute__((cmse_nonsecure_entry)) int add(int n) { return n + 30; }
__attribute__((cmse_nonsecure_entry)) int twice(int n) { return 2 * n; }
static void leave(int status) {
    volatile int block[] = {0x20026, status};
    __asm__ volatile("mov r1, %0; movs r0, 0x20; bkpt 0xab" ::"r"(block) : "r0", "r1", "memory");
}
static void fault(void) { leave(3); }
static void region(int number, unsigned base, unsigned limit) {
    WORD(0xE000EDD8) = number, WORD(0xE000EDDC) = base, WORD(0xE000EDE0) = limit;
}
void _start(void) {
    for (unsigned last = WORD(0x58007010), i = (last + 1) / 2; i <= last; i++)
        WORD(0x58007018) = i, WORD(0x5800701C) = ~0u;
    region(0, 0x00200000, 0x003FFFE1), region(1, 0x10100000, 0x10100003);
    WORD(0x50080014) = 1, WORD(0xE000EDD0) = 1;
    __asm__ volatile("msr msp_ns, %0; dsb; isb" ::"r"(0x00400000));
    int __attribute__((cmse_nonsecure_call)) (*volatile program)(void) = (void *)0x00200000;
    leave(program());
}
__attribute__((section(".vectors"), used))
void *const vectors[] = {(void *)0x10080000, _start, fault, fault};
"""
SECURE_SCRIPT = f"""SECTIONS {{
  .text 0x10000000 : {{ KEEP(*(.vectors)) *(.text* .rodata*) }}
  .gnu.sgstubs {START:#x} : {{ *(.gnu.sgstubs*) }}
}}"""


def test_non_secure_code_enters_only_through_gateways():
    flags = [f"-mcpu={M33}", "-mcmse", "-O2", "-ffunction-sections"]
    secure = compile_("s.c", SECURE, *flags, compiler="arm-none-eabi-gcc")
    library = run("arm-none-eabi-gcc", *flags, "-print-libgcc-file-name").stdout.strip()
    script = write("s.ld", SECURE_SCRIPT)
    elf = link(secure, library, "-T", script, "--gc-sections", "-osecure", *WRITE)
    assemble(M33, "function _start; push {r4, lr}; movs r0, 6; bl twice; bl add; pop {r4, pc}")
    loader = ["-device", "loader,file=program"]
    link("a.o", "new.o", "-Ttext=200000", "-N", "-oprogram")
    boot("an505", "secure", *loader, status=42)

    bodies = [f"--defsym={name}={elf.address('__acle_se_' + name)}" for name in ("add", "twice")]
    link("a.o", *bodies, "-Ttext=200000", "-N", "-oprogram")
    boot("an505", "secure", *loader, status=3)


@pytest.mark.parametrize("compiler", ["arm-none-eabi-gcc", "clang-22"])
@pytest.mark.parametrize("library", [WRITE, []])
def test_entry_functions_survive_lto(compiler, library):
    source = "__attribute__((cmse_nonsecure_entry)) int entry(int n) { return n + 1; }"
    flags = [f"-mcpu={M33}", "-mcmse", "-O2", "-flto"]
    if compiler == "clang-22":
        bytecode = compile_("s.c", source, "--target=arm-none-eabi", *flags, compiler=compiler)
        ld(bytecode, *PLACES, *library, "-oout")
    else:
        options = ",".join(["-Wl", *PLACES, *library])
        drive(write("s.c", source), *flags, "-nostdlib", options, "-oout", compiler=compiler)
    assert Elf("out").address("entry") == START + 1
    assert not library or offsets() == {"entry": 0}


def entries(*names, core=M33):
    template = "function {0}; function __acle_se_{0}; bx lr; .size {0}, 2; .size __acle_se_{0}, 2"
    return assemble(core, "\n".join(map(template.format, names)))


def exported(path):
    return {
        name: (symbol["st_value"] - 1 - START, symbol["st_size"], symbol["st_shndx"])
        for name, symbol in Elf(path).symbols.items()
    }


def offsets(path="new.o"):
    return {name: offset for name, (offset, _, _) in exported(path).items()}


def release(*names):
    link(entries(*names), *PLACES, "--cmse-implib", "--out-implib=old.o")
    return ["--in-implib=old.o", *WRITE]


@pytest.mark.parametrize("core", ["cortex-m23", M33])
def test_a_gateway_needs_no_option_and_is_gnu_ld_s(core):
    arguments = [entries("one", core=core), *PLACES, "--gc-sections"]
    ours, theirs = link(*arguments), oracle(core, *arguments, "-eone")
    assert ours.sections[".gnu.sgstubs"].data() == theirs.sections[".gnu.sgstubs"].data()
    assert ours.address("one") == theirs.address("one") == START + 1


@pytest.mark.parametrize("other", [M33, "lld"])
def test_import_libraries_pass_between_linkers(other):
    oracle(other, entries("a", "b", "c", "d"), *PLACES, "--cmse-implib", "--out-implib=old.o")
    link(entries("e", "d", "c", "b", "a"), *PLACES, "--in-implib=old.o", *WRITE)
    assert exported("new.o") == exported("old.o") | {"e": (32, 8, "SHN_ABS")}
    theirs = oracle(other, "a.o", *PLACES, "--in-implib=new.o", "--cmse-implib", "--out-implib=x.o")
    assert {name: theirs.address(name) - 1 - START for name in "abcde"} == offsets()


@pytest.mark.parametrize("removed", ["b", "c", "d"])
def test_a_removed_entry_leaves_a_hole(removed):
    options = release("b", "c", "d")
    kept = {name: offset for name, offset in offsets("old.o").items() if name != removed}
    linked = fitlink.link(args=[entries("a", *kept), *PLACES, *options])
    assert [f" {removed} is no longer" in each.message for each in linked.warnings] == [True]
    assert offsets() == kept | {"a": 24}
    assert linked.read(".gnu.sgstubs")[offsets("old.o")[removed] :][:8] == bytes(8)


def test_published_gateways_may_not_move():
    options = release("a")
    problem = refusal("a.o", *PLACES, f"--section-start=.gnu.sgstubs={START + 32:x}", *options)
    assert f"cannot stay at {START:#x}" in problem.message


def test_an_entry_with_its_own_sg_gets_no_gateway():
    assemble(M33, "function own; sg; function __acle_se_own; bx lr")
    elf = link("a.o", *PLACES, *WRITE)
    assert ".gnu.sgstubs" not in elf.sections
    assert Elf("new.o").address("own") == elf.address("own") == 0x10000001


@pytest.mark.parametrize(
    ("core", "source", "words"),
    [
        ("cortex-m4", "function f; function __acle_se_f; nop", "only Armv8-M"),
        (M33, "function __acle_se_f; nop", "no global Thumb function f"),
        (M33, "function f; .data; .globl __acle_se_f; __acle_se_f:", "not a Thumb function"),
        (M33, "function f; .thumb_func; __acle_se_f: nop", "is a local symbol"),
    ],
)
def test_bad_entries(core, source, words):
    problem = refusal(assemble(core, source), *PLACES)
    assert (problem.place, words in problem.message) == ("a.o", True)


@pytest.mark.parametrize(
    ("inside", "outside"), [(0x0F00_0000, 0x0EFF_FFE0), (0x10FF_FFE0, 0x1100_0000)]
)
def test_a_gateway_never_goes_through_a_veneer(inside, outside):
    def at(address):
        return [entries("f"), *PLACES, f"--section-start=.gnu.sgstubs={address:x}"]

    elf = link(*at(inside))
    assert (elf.sections[".gnu.sgstubs"].data()[8:], veneers(elf)) == (bytes(24), [])
    assert "cannot reach the function" in refusal(*at(outside)).message


def test_gateways_start_a_unit_of_callable_memory():
    script = "SECTIONS { .text 0 : SUBALIGN(4) { *(.text) *(.gnu.sgstubs) } }"
    assert "not a multiple of 32" in refusal(entries("f"), "-T", write("a.ld", script)).message


WEAK = "function f; .weak f; function __acle_se_f; bx lr"


@pytest.mark.parametrize(
    ("source", "more"),
    [
        (WEAK, ["b.o"]),
        (WEAK, ["--defsym=f=other"]),
        (WEAK, ["--defsym=f=0x1001"]),
        ("function f; nop; nop; function __acle_se_f; bx lr", []),
        ("function __acle_se_f; bx lr; function f", []),
    ],
)
def test_an_entrys_name_always_leads_to_an_sg(source, more):
    assemble(M33, "function f; nop; bx lr", "b")
    assemble(M33, "function other; nop; bx lr", "c")
    problem = refusal(assemble(M33, source), "c.o", *more, *PLACES, *WRITE)
    assert "does not begin with an SG" in problem.message
    assert not Path("new.o").exists()


def test_a_gateway_has_its_functions_binding():
    elf = link(assemble(M33, WEAK), *PLACES, *WRITE)
    bindings = [each.symbols["f"]["st_info"]["bind"] for each in (elf, Elf("new.o"))]
    assert bindings == ["STB_WEAK"] * 2
    assert link("a.o", *PLACES, *WRITE[:1], "--in-implib=new.o").address("f") == START + 1


def test_gateways_are_never_placed_by_chance():
    assert "have no address" in refusal(entries("f")).message


def test_bad_import_libraries():
    entries("f")
    assert "need --cmse-implib" in refusal("a.o", *PLACES, "--out-implib=new.o").message
    assert "not an absolute" in refusal("a.o", *PLACES, *WRITE, "--in-implib=a.o").message
    assert refusal("a.o", *PLACES, *WRITE, "--in-implib=a.s").code == "not-elf"
    assert refusal(assemble("aarch64", "nop"), *WRITE).code == "bad-option"


def test_a_partial_link_leaves_gateways_to_the_final_one():
    assert ".gnu.sgstubs" not in link(entries("f"), "-r", "-opartial.o").sections
    assert link("partial.o", *PLACES).address("f") == START + 1
