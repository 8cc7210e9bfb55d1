"""Code that loads the stack pointer in a well-known way needs no facts."""

import pytest

from fitlink import measure_stack
from stack.emulator import measured_depth
from stack.firmware import LIBRARIES, build_firmware

PRELUDE = """
#include <setjmp.h>
#define KEEP __attribute__((noinline))
extern char stack_top[];
volatile int sink;
KEEP void finish(void) { for (;;) sink = 0; }
KEEP void shallow(void) { sink = 1; }
KEEP void deep(void) { volatile char pad[900]; pad[sink] = 1; }
void start(void);
__attribute__((section(".vectors"), used)) void *const vectors[] = {stack_top, start};
"""
JUMPING = """
jmp_buf saved;
KEEP void fail(void) { volatile char pad[200]; pad[sink] = 1; longjmp(saved, 1); }
void start(void) {
  void (*volatile next)(void) = shallow;
  if (setjmp(saved)) next(), finish();
  next = deep;
  fail();
}
"""


@pytest.mark.parametrize("library", ["nano", "picolibc"])
@pytest.mark.parametrize("cpu", ["cortex-m0", "cortex-m4"])
def test_longjmp_and_a_variable_that_changes_before_it(cpu, library):
    program = build_firmware(PRELUDE + JUMPING, *LIBRARIES[library], cpu=cpu)
    measured = measured_depth(program)
    assert 900 < measured <= measure_stack(program).total <= 1.1 * measured


SETTING = """
char *volatile top = stack_top;
KEEP void set(void) { __asm volatile("mov sp, %%0" :: "r"(top)); deep(); %s }
void start(void) { set(); finish(); }
"""


def test_start_up_code_may_set_the_stack_pointer_in_a_callee():
    program = build_firmware(PRELUDE + SETTING % "finish();", *LIBRARIES["nano"])
    assert 900 < measured_depth(program) <= measure_stack(program).total < 1000


def test_returning_on_an_unknown_stack_has_no_bound():
    program = build_firmware(PRELUDE + SETTING % "sink = 2;", *LIBRARIES["nano"])
    assert measure_stack(program).total is None


def test_empty_list_between_labels_calls_nothing():
    source = r"""
    __asm(".section .rodata\n.balign 4\n.globl first, last\nfirst: last: .asciz \"text\"\n.text");
    extern void (*const first[])(void), (*const last[])(void);
    void start(void) { for (void (*const *p)(void) = first; p != last; p++) (*p)(); finish(); }
    """
    program = build_firmware(PRELUDE + source, *LIBRARIES["nano"], "-O0")
    assert measured_depth(program) <= measure_stack(program)["start"].bytes < 32
