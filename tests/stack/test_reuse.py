"""A link that reserves its stack walks a function again only if its code may have changed."""

import gc
from collections import Counter
from contextlib import suppress

import pytest
from linking import compile_

import fitlink
from fitlink.stack.frames.functions import Functions
from stack.programs import TARGETS

SOURCE = """
extern char top[], size[];
volatile int event;
#define FUNCTION __attribute__((noinline))
FUNCTION void leaf(void) { volatile char pad[100]; pad[event] = 1; }
FUNCTION void limit(void) { event = (int)top; }
FUNCTION void middle(void) { leaf(); event++; }
void reset(void) { for (;;) middle(), limit(); }
__attribute__((section(".vectors"))) void *const vectors[] = {top, reset};
"""
SCRIPT = """ENTRY(reset) SECTIONS {
  .text 0x8000000 : { *(.vectors) *(.text*) }
  .bss 0x20000000 : { *(.bss*) }
  .stack (NOLOAD) : ALIGN(8) { . += __stack_needed; top = .; }
  %s
}"""


def compiled(source):
    compiler, *flags = TARGETS["thumb2"].gcc
    return compile_("a.c", source, *flags, "-O1", compiler=compiler)


def test_only_changed_code_is_walked_again(monkeypatch):
    walks, walk = Counter(), Functions.walk

    def counted(functions, start):
        walks[functions.listing.program.name_at(start)] += 1
        return walk(functions, start)

    monkeypatch.setattr(Functions, "walk", counted)
    fitlink.link([compiled(SOURCE)], script=(SCRIPT % "").encode())
    assert walks == {"leaf": 1, "middle": 1, "limit": 2, "reset": 1}


def test_frame_that_depends_on_the_stack_is_measured_again():
    grow = 'asm volatile("ldr r4, =size; sub sp, sp, r4; add sp, sp, r4" ::: "r4"); event++;'
    program = compiled(SOURCE.replace("leaf(); event++;", grow))
    script = SCRIPT % "size = __stack_needed ? 4000 : 8;"
    report = fitlink.measure_stack(fitlink.link([program], script=script.encode()).image)
    assert 4000 < report.total <= report.room


@pytest.mark.parametrize("entry", ["reset", "missing"])
def test_cycle_collector_is_left_on(entry):
    image = fitlink.link([compiled(SOURCE)], script=(SCRIPT % "").encode()).image
    with suppress(fitlink.LinkError):
        fitlink.measure_stack(image, entries=[entry])
    assert gc.isenabled()
