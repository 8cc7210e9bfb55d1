"""The stack in a link: reserving what was measured, and checking what was sized by hand."""

import json
import os
import sys
from pathlib import Path

import pytest
from linking import Elf, compile_, ld, write
from support import run

import fitlink

SCRIPT = """
MEMORY { FLASH (rx) : ORIGIN = 0, LENGTH = 64K  RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 16K }
ENTRY(reset)
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } >FLASH
  .bss (NOLOAD) : { *(.bss*) . = ALIGN(8); *(.guard) } >RAM
  .stack (NOLOAD) : ALIGN(8) { . += %s; stack_top = .; } >RAM
}
"""
# It takes an interrupt at its deepest point, and exits with 0 if the guard is intact.
FIRMWARE = r"""
#define KEEP __attribute__((noinline))
#define FILL(size) volatile char pad[size]; for (int i = 0; i < size; i++) pad[i] = 1
extern char stack_top[];
__attribute__((section(".guard"))) volatile char guard[2048];
volatile int interrupts;
volatile float level;

static void quit(int ok) {
  register int op __asm("r0") = 0x18;
  register int why __asm("r1") = ok ? 0x20026 : 0x20023;
  __asm volatile("bkpt 0xab" : : "r"(op), "r"(why));
  for (;;) {}
}
void pend(void) { FILL(120); interrupts++; }
static KEEP void ping(void) {}
static KEEP void render_page(void) {
  FILL(1000);
#ifdef __ARM_FP
  level += 1;
#endif
  *(volatile int *)0xE000ED04 = 1 << 28;
  while (!interrupts) {}
}
#ifdef RECURSE
KEEP int descend(int n) { FILL(8); return n ? descend(n - 1) + pad[0] : 0; }
#endif
void (*const handlers[])(void) = {ping, render_page};
void reset(void) {
  int touched = interrupts = 0;
#ifdef __ARM_FP
  *(volatile int *)0xE000ED88 = 15 << 20;
#endif
#ifdef RECURSE
  descend(interrupts + 99);
#endif
  for (int i = 0; i < 2048; i++) guard[i] = 0x5a;
  for (volatile int i = 0; i < 2; i++) handlers[i]();
  for (int i = 0; i < 2048; i++) touched |= guard[i] != 0x5a;
  quit(!touched && interrupts == 1);
}
__attribute__((section(".vectors"), used)) void *const vectors[] = {stack_top, reset, [14] = pend};
"""
CORES = {
    "m0": ("mps2-an385", ["-mcpu=cortex-m0"]),
    "m3": ("mps2-an385", ["-mcpu=cortex-m3"]),
    "m4f": ("mps2-an386", ["-mcpu=cortex-m4", "-mfloat-abi=hard"]),
}


def firmware(*flags, core="m3"):
    flags = [*CORES[core][1], "-mthumb", "-O1", "-ffreestanding", *flags]
    return compile_("firmware.c", FIRMWARE, *flags, compiler="arm-none-eabi-gcc")


def link(size, *arguments, **options):
    return ld("-T", write("app.ld", SCRIPT % size), *arguments, "-o", "out", **options)


def survives(core="m3"):
    machine = ["-M", CORES[core][0], "-nographic", "-semihosting", "-kernel", "out"]
    return run("qemu-system-arm", *machine, status=None, input="", timeout=30).returncode == 0


def reserved():
    return Elf().sections[".stack"]["sh_size"]


@pytest.mark.parametrize("core", CORES)
def test_reserved_stack_takes_an_interrupt_at_its_deepest(core):
    program = firmware(core=core)
    said = link("__stack_needed", program, "--fatal-warnings").stderr
    needed = reserved()
    assert said.startswith(f"fitlink: the stack needs {needed} bytes\n  assumes: ")
    assert "an index in reset" not in said  # Its range is known.
    assert needed == Elf().address("__stack_needed")
    assert survives(core)
    link(needed - 32, program)
    assert not survives(core)


@pytest.mark.parametrize("option", ["-s", "-x", "--gc-sections"])
def test_options_do_not_change_the_measurement(option):
    link("__stack_needed", firmware())
    plain = reserved()
    link("__stack_needed", "firmware.o", option)
    assert reserved() == plain
    assert "render_page" in link(512, "firmware.o", option).stderr


def test_script_from_a_pipe_that_names_its_output():
    ld("-T", "/dev/stdin", firmware(), input="OUTPUT(out)" + SCRIPT % "__stack_needed")
    assert 1120 < reserved() < 1300


def test_assertions_see_only_the_final_size():
    link('__stack_needed; ASSERT(__stack_needed > 1000, "too small")', firmware())
    failed = link('__stack_needed; ASSERT(__stack_needed < 99, "too big")', "firmware.o", status=1)
    assert failed.stderr.count("too big") == 1


def test_a_definition_is_obeyed_and_a_provide_is_not():
    link("__stack_needed", firmware("-DRECURSE"), "--defsym=__stack_needed=4000")
    assert reserved() == 4000
    link("__stack_needed; PROVIDE(__stack_needed = 8)", firmware())
    assert reserved() > 1120


def test_recursion_fails_until_the_plan_limits_it():
    failed = link("__stack_needed", firmware("-DRECURSE"), status=1)
    assert "recursion: descend > descend" in failed.stderr
    assert "[stack.recursion]\n  descend = COUNT" in failed.stderr
    assert not Path("out").exists()
    plan = write("plan.toml", "[stack.recursion]\ndescend = 100")
    link("__stack_needed", "firmware.o", f"--plan={plan}")
    assert survives()


def test_margin_and_max():
    options = {"inputs": [firmware()], "script": (SCRIPT % "__stack_needed").encode()}
    plain = fitlink.link(**options).sections[".stack"].size
    padded = fitlink.link(**options, plan={"stack": {"margin": 64}})
    assert padded.sections[".stack"].size == plain + 64
    with pytest.raises(fitlink.LinkError, match=r"stack\.max is 1000(.|\n)*render_page"):
        fitlink.link(**options, plan={"stack": {"max": 1000}})


def test_stack_that_overflows_its_memory():
    failed = link("13K + __stack_needed", firmware(), status=1)
    assert ".stack overflows RAM" in failed.stderr


def test_check_warns_only_of_a_short_stack():
    assert link(1200, firmware()).stderr == ""
    warned = link(512, "firmware.o").stderr
    assert "warning: the stack needs at least 10" in warned
    assert "has 512, so it would overwrite .bss" in warned
    assert link(512, "firmware.o", "--no-stack-check").stderr == ""
    link(512, "firmware.o", "--fatal-warnings", status=1)
    assert not Path("out").exists()


def test_check_is_silent_about_recursion():
    assert link(1200, firmware("-DRECURSE")).stderr == ""


@pytest.mark.parametrize("size", ["__stack_needed", 4096])
def test_reports_hold_the_stack(size):
    link(size, firmware(), "-s", "--report=report.json", "--report=report.html")
    stack = json.loads(Path("report.json").read_text())["stack"]
    assert 1120 < stack["total"] <= stack["room"] == reserved()
    assert [link["name"] for link in stack["entries"][0]["chain"]] == ["reset", "render_page"]
    assert f"The main stack: at most {stack['total']} bytes" in Path("report.html").read_text()


def imported_by(*arguments):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-X", "importtime", "-m", "fitlink", "link", *arguments]
    return {line.split()[-1] for line in run(*command, env=environment).stderr.splitlines()}


def test_links_load_no_more_than_they_use():
    host = imported_by(compile_("host.c", "void _start(void) {}"))
    assert "fitlink.driver" in host
    assert not {"fitlink.driver.trials", "fitlink.stack"} & host
    roomy = imported_by("-T", write("app.ld", SCRIPT % "8K"), firmware())
    assert "fitlink.stack.check" in roomy
    assert "capstone" not in roomy


@pytest.mark.parametrize("flags", ["m0", "m0 -mpure-code", "m3", "m23 -mpure-code"])
def test_bound_follows_a_veneer(flags):
    source = """
        __attribute__((section(".far"), noinline)) void far(void) { volatile char a[400]; *a = 0; }
        void reset(void) { far(); for (;;) {} }"""
    options = f"-mthumb -O1 -ffunction-sections -mcpu=cortex-{flags}".split()
    compile_("far.c", source, *options, compiler="arm-none-eabi-gcc")
    ld("far.o", "-ereset", "--section-start=.far=0x20000000", "-o", "out")
    entry = fitlink.measure_stack("out")["reset"]
    assert "__far_veneer" in [link.name for link in entry.chain]
    assert 408 <= entry.bytes <= 416
