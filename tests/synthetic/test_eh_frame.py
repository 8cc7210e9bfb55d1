"""Labels and shared CIEs in .eh_frame, its collection in firmware, and the PLT's records."""

import random

import pytest
from elftools.dwarf.callframe import FDE
from linking import Elf, compile_, drive, ld, write
from support import run

RECORDS = """
.macro fde code
  .long 3f - 2f; 2: .long 2b - cie, \\code, 1; .byte 0; .balign 8; 3:
.endm
.section .text.dead, "ax"; dead: ret
.section .text.fn, "ax"; fn: ret
.section .eh_frame, "a", @unwind
cie: .long 1f - 0f; 0: .long 0
  .byte 1, 'z', 'R', 0, 1, 0x78, 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1; .balign 8; 1:
  fde dead-.
record: fde fn-.
  .long 0
template: fde 77
  fde elsewhere-.
.text; .globl labels
labels: lea cie(%rip), %rax; mov %rax, (%rdi); lea record(%rip), %rax; mov %rax, 8(%rdi)
  lea template(%rip), %rax; mov %rax, 16(%rdi); ret
.section .note.GNU-stack, "", @progbits
"""
READER = """
void labels(int **); void *_Unwind_Find_FDE(void *, void **);
extern char elsewhere[]; asm(".text; .globl elsewhere; elsewhere: ret");
int main() {
  int *at[3]; void *bases[3]; labels(at);
  int *cie = at[0], *record = at[1], *template = at[2];
  unsigned char *code = (unsigned char *)&record[2] + record[2];
  if ((char *)&record[1] - record[1] != (char *)cie || *code != 0xc3) return 1;
  if (template[2] != 77 || (char *)&template[1] - template[1] != (char *)cie) return 2;
  return _Unwind_Find_FDE(code, bases) != record || !_Unwind_Find_FDE(elsewhere, bases);
}"""


@pytest.mark.parametrize("scope", ["", ".globl cie, record, template"], ids=["local", "global"])
@pytest.mark.parametrize("partial", [False, True])
def test_labels_stay_on_their_records(scope, partial):
    objects = [compile_("main.c", READER), compile_("records.s", scope + RECORDS)]
    if partial:
        ld("-r", objects[1], "-o", "joined.o")
        objects[1] = "joined.o"
    for option in ("--gc-sections", "--no-gc-sections"):
        drive(*objects, f"-Wl,{option}")
        run("./out")


FIRMWARE = """MEMORY {{ FLASH : ORIGIN = 64K, LENGTH = 64K }}
    SECTIONS {{ .text : {{ *(.text*) }} >FLASH {} }}"""


@pytest.mark.parametrize("prefix", ["riscv64-unknown-elf", "aarch64-linux-gnu"])
@pytest.mark.parametrize(
    ("options", "rule", "call", "stays"),
    [
        (["--gc-sections"], "", "", False),
        (["--gc-sections"], "", ".long _Unwind_Backtrace - .", True),
        (["--gc-sections"], ".eh_frame : { *(.eh_frame) } >FLASH", "", True),
        (
            ["--gc-sections", "--eh-frame-hdr"],
            ".eh_frame_hdr : { *(.eh_frame_hdr) } >FLASH",
            "",
            True,
        ),
        (["--gc-sections", "--eh-frame-hdr"], "", "", "on bare metal"),
        ([], "", "", True),
    ],
)
def test_firmware_keeps_only_records_that_may_be_read(prefix, options, rule, call, stays):
    source = f""".globl _start, _Unwind_Backtrace
        _start: .cfi_startproc; nop; {call}; .cfi_endproc
        .section .text.unwinder, "ax"; _Unwind_Backtrace: nop\n"""
    run(f"{prefix}-as", "-o", "a.o", input=source)
    ld("a.o", "-T", write("a.ld", FIRMWARE.format(rule)), *options, "-o", "out")
    assert (".eh_frame" in Elf().sections) == (
        stays is True or bool(stays and "linux" not in prefix)
    )


# It steps through a first call, and unwinds from every instruction in the PLT.
STEPPER = """#define _GNU_SOURCE
#include <signal.h>
#include <ucontext.h>
#include <unistd.h>
#include <unwind.h>
extern char __start_plt[], __stop_plt[]; int main(); volatile int steps, found;
static _Unwind_Reason_Code visit(struct _Unwind_Context *c, void *unused) {
  found += _Unwind_GetRegionStart(c) == (unsigned long)main; return _URC_NO_REASON; }
static void step(int n, siginfo_t *i, void *context) {
  char *pc = (char *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
  if (pc >= __start_plt && pc < __stop_plt) { steps++; _Unwind_Backtrace(visit, 0); } }
int main() {
  sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = step, .sa_flags = SA_SIGINFO}, 0);
  _Unwind_Backtrace(visit, 0); found = 0;
  asm volatile("pushf; orl $256, (%rsp); popf"); getpid();
  asm volatile("pushf; andl $~256, (%rsp); popf");
  return steps >= 5 && found == steps ? 0 : 1;
}"""
BOUNDS = "__start_plt = ADDR(.plt); __stop_plt = ADDR(.plt) + SIZEOF(.plt);"


@pytest.mark.parametrize("style", ["lazy", "ibtplt"])
def test_the_plt_can_be_unwound_and_indexed(style):
    arguments = compile_("a.c", STEPPER), write("a.ld", BOUNDS), f"-Wl,-z,{style}"
    drive(*arguments)
    run("./out")
    image = Elf()
    plt, names = image.sections[".plt"], image.sections[".dynsym"]
    slots = [
        names.get_symbol(each["r_info_sym"]).name
        for each in image.sections[".rela.plt"].iter_relocations()
    ]
    entry = plt["sh_addr"] + plt["sh_entsize"] * (1 + slots.index("getpid"))
    assert f"call   {entry:x} " in run("objdump", "--disassemble=main", "out").stdout

    drive(*arguments, "-Wl,--no-ld-generated-unwind-info")
    records = Elf().file.get_dwarf_info().EH_CFI_entries()
    starts = {each["initial_location"] for each in records if isinstance(each, FDE)}
    assert starts and Elf().sections[".plt"]["sh_addr"] not in starts


@pytest.mark.parametrize("seed", range(3))
def test_each_fde_gets_the_one_copy_of_its_own_cie(seed):
    """The CIEs differ in their return column. Some serve only dead code."""
    pick = random.Random(seed).randrange
    columns = {f"f{file}_{n}": pick(6) for file in range(5) for n in range(6)}
    live = {name: column for name, column in columns.items() if pick(2)}
    function = ".section .text.{0}; .globl {0}; {0}: .cfi_startproc; .cfi_return_column {1}; ret"
    sources = [function.format(*each) + "; .cfi_endproc\n" for each in columns.items()]
    objects = [compile_(f"{n}.s", "".join(sources[n : n + 6])) for n in range(0, len(sources), 6)]
    roots = f"-e{min(live)}", *(f"-u{name}" for name in live)
    ld(*objects, "--gc-sections", "--eh-frame-hdr", *roots, "-o", "out")
    image = Elf()
    records = image.file.get_dwarf_info().EH_CFI_entries()
    fdes = [each for each in records if isinstance(each, FDE)]
    found = {each["initial_location"]: each.cie["return_address_register"] for each in fdes}
    assert found == {image.address(name): column for name, column in live.items()}
    assert len({each.cie.offset for each in fdes}) == len(set(live.values()))
