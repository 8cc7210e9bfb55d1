"""The tasks of each known kernel. These programs have only as much of it as the analysis reads."""

import json
import os

import pytest
from linking import write
from support import command, run

from fitlink import measure_stack
from stack.programs import PRELUDE, TARGETS, build

SCRIPT = """
MEMORY { FLASH : ORIGIN = 0x8000, LENGTH = 64K  RAM : ORIGIN = 0x20000000, LENGTH = 64K }
ENTRY(start)
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.srodata*) } >FLASH
  .bss (NOLOAD) : { *(.bss*) *(.sbss*) } >RAM
  RESERVED
}
"""
TASKS = """
#define API __attribute__((noipa))
typedef void (*Task)(void);
void *volatile current;
static void small(void) { volatile char pad[16]; for (;;) touch(pad); }
static void large(void) { volatile char pad[800]; for (;;) touch(pad); }
"""
CORTEX_M = r"""
__attribute__((naked)) void switch_task(void) {
  __asm("mrs r0, psp; stmdb r0!, {r4-r11}; ldr r1, =current; str r0, [r1]; ldr r0, [r1, #4];"
        "ldmia r0!, {r4-r11}; msr psp, r0; bx lr");
}
void start(void);
__attribute__((section(".vectors"))) void *const vectors[] =
    {(void *)0x20010000, start, switch_task};
"""
FREERTOS = """
API void pxPortInitialiseStack(void **top, Task code) { top[-2] = code; }
API void xTaskCreate(Task code, char *name, int words) { pxPortInitialiseStack(current, code); }
API void xPortStartScheduler(void) { __asm volatile("svc 0"); }
API void create(int words, Task code) { xTaskCreate(code, "name", words); sink = 1; }
#define CREATE(code, size) create((size) / 4, code)
#define RUN xPortStartScheduler()
"""
THREADX = """
API void _tx_thread_shell_entry(void) { volatile char pad[40]; touch(pad); ((Task)current)(); }
API void _tx_thread_create(Task *thread, char *name, Task code, int input, void *stack, int size) {
  thread[0] = code, thread[1] = _tx_thread_shell_entry, sink = size;
}
API void _tx_thread_schedule(void) { __asm volatile("svc 0"); }
#define CREATE(code, size) _tx_thread_create(current, "name", code, 0, current, size)
#define RUN _tx_thread_schedule()
"""
CHIBIOS = r"""
__attribute__((naked)) void __port_switch(void) {
  __asm("push {r4-r11, lr}; str sp, [r1]; ldr sp, [r0]; pop {r4-r11, pc}");
}
__attribute__((naked)) void __port_thread_start(void) { __asm("blx r4; 1: b 1b"); }
__attribute__((naked)) void __port_switch_from_isr(void) {
  __asm("bl __port_switch; svc 0; 1: b 1b");
}
API void chThdCreateStatic(Task *area, int size, int priority, Task code, void *argument) {
  area[0] = code, area[1] = __port_thread_start;
}
void tick(void) { *(Task *)current = __port_switch_from_isr; }
void start(void);
__attribute__((section(".vectors"))) void *const vectors[] = {(void *)0x20010000, start, tick};
#define CREATE(code, size) chThdCreateStatic(current, size, 1, code, 0)
#define RUN for (;;)
"""
RIOT = r"""
API void sched_task_exit(void) { for (;;); }
API void thread_create(Task *stack, int size, int priority, int flags, Task code) {
  stack[0] = code, stack[1] = sched_task_exit;
}
__asm(".text; .align 2; .type trap, @function; trap: addi sp, sp, -128; sw ra, (sp);"
      "lui t0, %hi(current); lw sp, %lo(current)(t0); lw ra, (sp); addi sp, sp, 128; mret;"
      ".size trap, . - trap");
#define CREATE(code, size) thread_create(current, size, 1, 0, code)
#define RUN for (;;)
"""
ZEPHYR = r"""
char z_main_stack[1024], z_interrupt_stacks[2048];
API void z_thread_entry(Task code) { volatile char pad[40]; touch(pad); code(); for (;;); }
API void z_setup_new_thread(Task *thread, void *stack, int size, Task code) {
  thread[0] = code, thread[1] = (Task)z_thread_entry, sink = size;
}
API void arch_switch_to_main_thread(Task code) { z_thread_entry(code); }
__attribute__((naked)) void pendsv(void) { __asm("mrs ip, psp; stm r0, {r4-r11, ip}; bx lr"); }
void start(void);
__attribute__((section(".vectors"))) void *const vectors[] = {z_main_stack + 1024, start, pendsv};
#define CREATE(code, size) z_setup_new_thread(current, current, size, code)
#define RUN arch_switch_to_main_thread(large)
"""
START = "void start(void) { CREATE(small, 400); CREATE(large, SIZE); CREATE(large, 4000); RUN; }"
# The target, the kernel, and what it adds to each task beside an exception frame.
KERNELS = {
    "FreeRTOS": ("thumb2", FREERTOS + CORTEX_M, {"(saved context)": 32}),
    "ThreadX": ("thumb2", THREADX + CORTEX_M, {"_tx_thread_shell_entry": 48}),
    "ChibiOS": ("thumb2", CHIBIOS, {"__port_switch": 36}),
    "Zephyr": ("thumb2", ZEPHYR, {"z_thread_entry": 48}),
    "RIOT": ("riscv32", RIOT, {"(saved context)": 128}),
}


def link(kernel, size, *options, reserved="", extra="", status=0):
    target, text, _ = KERNELS[kernel]
    write("app.c", PRELUDE + TASKS + text + extra + START.replace("SIZE", size))
    run(*TARGETS[target].gcc, "-O2", "-ffreestanding", "-c", "app.c")
    write("app.ld", SCRIPT.replace("RESERVED", reserved))
    return command("link", "-T", "app.ld", "app.o", "-o", "app.elf", *options, status=status).stderr


@pytest.mark.parametrize("kernel", KERNELS)
def test_each_task_is_shown_beside_its_stack(kernel):
    assert link(kernel, "1200") == ""
    report = measure_stack("app.elf")
    tasks = {entry.name: entry for entry in report.entries if entry.kind == "task"}
    assert {name: task.room for name, task in tasks.items()} == {"small": 400, "large": 1200}
    assert tasks["small"].bytes < 400 < 800 < tasks["large"].bytes < 1200
    assert all(step in tasks["large"].chain for step in KERNELS[kernel][2].items())
    assert f"large (task): at most {tasks['large'].bytes} bytes, and has 1200" in str(report)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_task_that_does_not_fit_draws_a_warning(kernel):
    (line,) = (line for line in link(kernel, "808").splitlines() if "warning" in line)
    assert "the task large needs at least" in line and line.endswith("and has 808")
    assert "which may be too few" in str(measure_stack("app.elf"))
    assert link(kernel, "808", "--no-stack-check") == ""
    assert "over its budget" in command("stack", "app.elf", "--budget=large=100%", status=1).stderr
    command("stack", "app.elf", "--budget=small=100%")


def test_a_script_reserves_a_tasks_stack():
    reserved = "size = __stack_needed_large; .stack (NOLOAD) : { . += __stack_needed_small; } >RAM"
    write("plan.toml", "[stack]\nmargin = 16")
    options = {"reserved": reserved, "extra": "extern char size[];"}
    assert link("ThreadX", "(int)size", "--plan=plan.toml", **options) == ""
    data = json.loads(command("stack", "app.elf", "--json").stdout)
    large = next(entry for entry in data["entries"] if entry["name"] == "large")
    assert large["room"] == (large["bytes"] + 16 + 7) // 8 * 8


def test_a_task_may_be_reserved_by_each_of_its_names():
    extra = 'void twin(void) __attribute__((alias("large"))); extern char size[];'
    reserved = "size = __stack_needed_large + __stack_needed_twin;"
    link("ThreadX", "(int)size", reserved=reserved, extra=extra)
    [task] = (one for one in measure_stack("app.elf").entries if one.name in ("large", "twin"))
    assert task.room == 2 * (task.bytes + -task.bytes % 8)


def test_a_script_may_set_a_tasks_symbol_itself():
    reserved = "__stack_needed_large = 2000; size = __stack_needed_large;"
    link("ThreadX", "(int)size", reserved=reserved, extra="extern char size[];")
    assert measure_stack("app.elf")["large"].room == 2000


@pytest.mark.parametrize(
    ("name", "message"),
    [("lareg", "has no function lareg"), ("start", "start is not a task"), ("fib", "no bound")],
)
def test_a_stack_that_cannot_be_reserved_fails_the_link(name, message):
    extra = "int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2) + sink; }"
    reserved = f"size = __stack_needed_{name};"
    assert message in link("ThreadX", "2000", reserved=reserved, extra=extra, status=1)
    assert not os.path.exists("app.elf")


def test_a_threads_wrapper_is_charged_for_the_hook_that_it_calls():
    extra = """
    Task volatile notify;
    API void _tx_thread_entry_exit_notify(void *thread, Task code) { notify = code; }
    static void on_exit(void) { volatile char pad[2000]; touch(pad); }
    #undef RUN
    #define RUN _tx_thread_entry_exit_notify(current, on_exit); _tx_thread_schedule()
    """
    link("ThreadX", "4000", extra=extra)
    chain = measure_stack("app.elf")["small"].chain
    assert [step.name for step in chain[:2]] == ["_tx_thread_shell_entry", "on_exit"]


def test_an_empty_list_of_constructors_calls_nothing():
    extra = """
    extern Task __ctors_start__[], __ctors_end__[];
    #undef RUN
    #define RUN for (Task *at = __ctors_start__; at != __ctors_end__; at++) (*at)()
    """
    reserved = ".ctors : { __ctors_start__ = .; __ctors_end__ = .; LONG(0x65747963) } >FLASH"
    link("ThreadX", "2000", extra=extra, reserved=reserved)
    assert measure_stack("app.elf")["start"].bytes is not None


def test_a_compilers_copy_of_a_creator_gives_the_task_and_no_size():
    extra = """
    API void other(Task code, int a, int b) __asm("xTaskCreateStatic.constprop.1");
    API void other(Task code, int a, int b) { *(Task *)current = code; }
    #undef CREATE
    #define CREATE(code, size) other(code, 1, 2)
    """
    assert link("FreeRTOS", "0", extra=extra) == ""
    large = measure_stack("app.elf")["large"]
    assert (large.kind, large.room) == ("task", None)


def test_a_context_that_is_not_seen_is_taken_to_hold_every_register(monkeypatch):
    hidden = FREERTOS + CORTEX_M.replace("mrs r0, psp; ", "")
    monkeypatch.setitem(KERNELS, "FreeRTOS", ("thumb2", hidden, {}))
    link("FreeRTOS", "2000")
    assert ("(saved context)", 48) in measure_stack("app.elf")["small"].chain


def test_zephyr_has_static_threads_and_a_stack_for_interrupts():
    extra = """void worker(void) { volatile char pad[600]; for (;;) touch(pad); }
        struct { void *thread, *stack; int size; Task entry; }
        const _k_thread_data_work = {0, 0, 512, worker};"""
    assert "the task worker needs at least 688 bytes of stack and has 512" in link(
        "Zephyr", "1200", extra=extra
    )
    report = measure_stack("app.elf")
    assert report["worker"].room == 512
    assert "(saved context)" not in dict(report["worker"].chain)
    assert report.total < 100 < report.room == 2048


SHELL = """
API void shell_handle_input_line(int words) { char *argv[words + 1]; touch((char *)argv); %s }
API void shell_run_once(void *commands, char *line, int size) {
  for (;;) shell_handle_input_line(sink);
}
API void run_shell(int size) { shell_run_once(0, 0, size); }
void start(void) { %s; }
"""


def shell(start, more=""):
    return measure_stack(build("riscv32", PRELUDE + TASKS + RIOT + SHELL % (more, start), "-Os"))


def test_riots_shell_has_room_for_the_words_of_its_longest_line():
    report = shell("if (zero) shell_run_once(0, 0, 128); run_shell(1000)")
    frame = dict(report["start"].chain)["shell_handle_input_line"]
    assert 4 * 501 < frame <= 4 * 501 + 64
    assert "is given at most 1000 bytes" in str(report)


@pytest.mark.parametrize(
    ("start", "more"),
    [
        ("run_shell(sink)", ""),
        ("run_shell(0)", ""),
        ("shell_handle_input_line(sink); run_shell(128)", ""),
        ("hook = (Function)run_shell; run_shell(128)", ""),
        ("run_shell(128)", "char other[sink]; touch(other);"),
    ],
)
def test_riots_shell_with_a_line_of_unknown_length(start, more):
    assert shell(start, more).total is None


@pytest.mark.parametrize(
    ("name", "storage"), [("rb_insert", ""), ("insert", ""), ("rb_insert", "static")]
)
def test_zephyrs_trees_are_no_deeper_than_memory_allows(name, storage):
    insert = f"API {storage} void {name}(void) {{ void *path[sink + 1]; touch((char *)path); }}"
    start = f"void start(void) {{ {name}(); RUN; }}"
    report = measure_stack(build("thumb2", PRELUDE + TASKS + ZEPHYR + insert + start, "-Os"))
    if (name, storage) == ("rb_insert", ""):
        assert 4 * 60 < dict(report["start"].chain)[name] < 4 * 80
    else:
        assert report.total is None
