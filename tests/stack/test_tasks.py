"""Handlers that nest, and tasks that have stacks of their own."""

from fitlink import measure_stack
from stack.programs import PRELUDE, build

HANDLERS = """
#define USE(size) volatile char pad[size]; touch(pad)
void start(void) { USE(100); }
void timer(void) { USE(200); }
void uart(void) { USE(300); }
void dma(void) { USE(400); }
__attribute__((section(".vectors"))) void *const vectors[] =
    {(void *)0x20001000, start, [16] = timer, uart, dma};
"""
# As much of FreeRTOS's Cortex-M port as the analysis looks at.
SCHEDULER = r"""
void *volatile current;
KEEP void pxPortInitialiseStack(void **top, void (*code)(void)) { top[-2] = code; }
KEEP void xTaskCreate(void (*code)(void)) { pxPortInitialiseStack(current, code); sink = 1; }
KEEP void xPortStartScheduler(void) { __asm volatile("svc 0"); }
__attribute__((naked)) void switch_task(void) {
  __asm("mrs r0, psp; stmdb r0!, {r4-r11}; ldr r1, =current; str r0, [r1]; ldr r0, [r1, #4];"
        "ldmia r0!, {r4-r11}; msr psp, r0; bx lr");
}
static int expired(int x) { volatile char pad[200]; touch(pad); return x; }
static void timers(void) { for (;;) hook(0); }
static void logger(void) { volatile char pad[900]; for (;;) touch(pad); }
void start(void) {
  hook = expired; xTaskCreate(timers); xTaskCreate(logger); xPortStartScheduler();
}
__attribute__((section(".vectors"))) void *const vectors[] =
    {(void *)0x20001000, start, switch_task};
"""


def test_handlers_nest_unless_they_share_a_priority():
    program = build("thumb2", PRELUDE + HANDLERS, "-O2")
    report = measure_stack(program)
    sizes = {entry.name: entry.bytes for entry in report.entries}
    assert list(sizes) == ["start", "timer", "uart", "dma"]
    assert report["timer"].chain[0] == ("(exception frame)", 36)
    assert report.total == sum(sizes.values())
    plan = {"stack": {"priorities": {"timer": 0, "uart": 0, "dma": 1}}}
    assert measure_stack(program, plan=plan).total == report.total - sizes["timer"]


def test_tasks_are_found_and_charged_for_a_switch():
    report = measure_stack(build("thumb2", PRELUDE + SCHEDULER, "-O2"))
    tasks = {entry.name: entry for entry in report.entries if entry.kind == "task"}
    assert sorted(tasks) == ["logger", "timers"]
    assert [link.bytes for link in tasks["logger"].chain[-3:]] == [36, 32, 8]
    assert 900 + 76 <= tasks["logger"].bytes < 1000
    assert 200 + 76 <= tasks["timers"].bytes < 310
    assert report.total < 100
