"""Small applications in the usual styles of firmware, whose one run takes their deepest chain."""

from pathlib import Path

from support import run

from stack.emulator import STACK_TOP
from stack.styles import STYLES

ARM = ["arm-none-eabi-gcc", "-mthumb", "--specs=nano.specs", "--specs=nosys.specs"]
RISCV = ["riscv64-unknown-elf-gcc", "--specs=picolibc.specs"]
CORES = {
    "m0": [*ARM, "-mcpu=cortex-m0"],
    "m3-lto": [*ARM, "-mcpu=cortex-m3", "-flto"],
    "m4": [*ARM, "-mcpu=cortex-m4", "-mfloat-abi=hard"],
    "rv32": [*RISCV, "-march=rv32imac", "-mabi=ilp32"],
}
SCRIPT = f"""
MEMORY {{ FLASH (rx) : ORIGIN = 0x8000000, LENGTH = 256K  RAM : ORIGIN = 0x20000000, LENGTH = 64K }}
ENTRY(start)
SECTIONS {{
  .text : {{ KEEP(*(.vectors)) *(.text*) *(.rodata* .srodata*) }} >FLASH
  .ARM.exidx : {{ __exidx_start = .; *(.ARM.exidx*) __exidx_end = .; }} >FLASH
  .data : {{ *(.data*) __global_pointer$ = . + 0x800; *(.sdata*) }} >RAM AT>FLASH
  .bss (NOLOAD) : {{ *(.sbss* .bss*) *(COMMON) }} >RAM
  .heap (NOLOAD) : ALIGN(8) {{ end = .; __heap_start = .; . += 0x4000; __heap_end = .; }} >RAM
  stack_top = {STACK_TOP};
}}
"""
COMMON = r"""
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define KEEP __attribute__((noinline))
#define USE(size) volatile char pad[size]; pad[sink & 1] = 1
#ifdef __cplusplus
extern "C" { void finish(); void start(); void _exit(int); }
#endif
volatile int sink, input;
__attribute__((noinline, used)) void finish(void) { for (;;) sink = 0; }
static void run(void);
#ifdef __riscv
static int put(char c, FILE *file) { return sink = c; }
static FILE console = {.flags = _FDEV_SETUP_WRITE, .put = put};
FILE *const stdout = &console, *const stderr = &console;
void _exit(int status) { for (;;) {} }
#endif
__attribute__((used)) void start(void) {
#ifdef PRINT
  char text[16];
  snprintf(text, sizeof text, "%d", input);
  printf("%s %d\n", text, input);
#endif
  run();
  finish();
}
#ifndef __riscv
extern char stack_top[];
__attribute__((section(".vectors"), used)) void *const vectors[16] = {stack_top, (void *)start};
#endif
"""
APPLICATIONS = {
    "event queue": """
        struct event { uint8_t type; int value; };
        typedef void (*handler)(const struct event *);
        static struct event queue[8]; static unsigned head, tail;
        static handler handlers[4]; static void (*listeners[4])(int); static int count;
        KEEP void on(int type, handler f) { handlers[type] = f; }
        KEEP void listen(void (*f)(int)) { if (count < 4) listeners[count++] = f; }
        KEEP void post(int type, int value) { queue[head++ % 8] = (struct event){type, value}; }
        KEEP void notify(int n) { for (int i = 0; i < count; i++) listeners[i](n); }
        KEEP void drain(void) {
          while (tail != head) { struct event e = queue[tail++ % 8]; handlers[e.type](&e); }
        }
        static void store(int n) { USE(1200); }
        static void blink(int n) { USE(16); post(2, n); }
        static void button(const struct event *e) { USE(900); notify(e->value); sink = 0; }
        static void idle(const struct event *e) { USE(1500); }
        static void run(void) {
          on(1, button); on(2, idle); listen(store); listen(blink); post(1, input); drain();
        }""",
    "drivers": """
        struct device;
        struct ops { int (*open)(struct device *); int (*write)(struct device *, const char *); };
        struct bus_ops { int (*transfer)(void *, int); };
        struct bus { const struct bus_ops *ops; void *context; };
        struct device { const char *name; const struct ops *ops; struct bus *bus; };
        static struct device *devices[4]; static int count;
        static int spi_transfer(void *context, int byte) { USE(1000); return *(int *)context; }
        static const struct bus_ops spi_ops = {spi_transfer};
        static int flash_open(struct device *d) { USE(1300); return 0; }
        static int flash_write(struct device *d, const char *text)
          { USE(700); return d->bus->ops->transfer(d->bus->context, *text) + 1; }
        static int null_open(struct device *d) { return 0; }
        static int null_write(struct device *d, const char *text) { return strlen(text); }
        static const struct ops flash_ops = {flash_open, flash_write};
        static const struct ops null_ops = {null_open, null_write};
        KEEP void add(struct device *d, const char *name, const struct ops *ops)
          { d->name = name; d->ops = ops; devices[count++] = d; }
        KEEP struct device *find(const char *name) {
          for (int i = 0; i < count; i++) if (!strcmp(devices[i]->name, name)) return devices[i];
          return 0;
        }
        KEEP int say(struct device *d, const char *text)
          { USE(400); return d->ops->write(d, text) + 1; }
        static void run(void) {
          static struct device flash, null; static struct bus spi; static int state;
          spi = (struct bus){&spi_ops, &state}; flash.bus = &spi;
          add(&null, "null", &null_ops); add(&flash, "flash", &flash_ops);
          struct device *d = find("flash");
          d->ops->open(d); say(d, "hello"); say(find("null"), "hello");
        }""",
    "timers": """
        struct link { struct link *next, *previous; };
        struct timer { unsigned due; struct link link; void (*fire)(void *); void *user; };
        struct work { void (*run)(struct work *); struct work *next; };
        static struct link timers = {&timers, &timers}; static struct work *pending;
        KEEP void arm(struct timer *t, unsigned due, void (*fire)(void *), void *user) {
          t->due = due; t->fire = fire; t->user = user;
          t->link = (struct link){&timers, timers.previous};
          timers.previous->next = &t->link; timers.previous = &t->link;
        }
        KEEP void submit(struct work *w) { w->next = pending; pending = w; }
        KEEP void flush(void)
          { for (struct work *w; (w = pending);) pending = w->next, w->run(w); }
        KEEP void tick(unsigned now) {
          for (struct link *l = timers.next; l != &timers; l = l->next) {
            struct timer *t = (void *)((char *)l - 4);
            if (t->due <= now) t->fire(t->user);
          }
        }
        static void save(struct work *w) { USE(1100); }
        static void sample(void *user) { USE(800); submit(user); flush(); sink = 0; }
        static void watch(void *user) { USE(1400); }
        static void run(void) {
          static struct timer one, two; struct work w = {save};
          arm(&one, 1, sample, &w); arm(&two, 2, watch, 0); tick(input + 5);
        }""",
    "allocated nodes": """
        struct node { struct node *next; char *name; void (*run)(struct node *); };
        static struct node *commands, *filters;
        static struct node *make(const char *name, void (*f)(struct node *), struct node *next) {
          struct node *n = calloc(1, sizeof *n);
          n->name = strdup(name); n->run = f; n->next = next;
          return n;
        }
        KEEP void add_command(const char *name, void (*f)(struct node *))
          { commands = make(name, f, commands); }
        KEEP void add_filter(void (*f)(struct node *)) { filters = make("", f, filters); }
        KEEP void filter(void) { for (struct node *n = filters; n; n = n->next) n->run(n); }
        KEEP void execute(const char *name) {
          for (struct node *n = commands; n; n = n->next) if (!strcmp(n->name, name)) n->run(n);
        }
        static void smooth(struct node *n) { USE(1000); }
        static void measure(struct node *n) { USE(900); filter(); sink = 0; }
        static void help(struct node *n) { USE(1500); free(strdup(n->name)); }
        static void run(void) {
          add_filter(smooth); add_command("measure", measure); add_command("help", help);
          execute("measure"); execute("help");
        }""",
    "messages": """
        struct message { int size; void (*done)(int); char text[8]; };
        struct ring { char *data; unsigned size, in, out; };
        static char space[4 * sizeof(struct message)];
        static struct ring ring = {space, sizeof(struct message)};
        static void (*logger)(const char *);
        KEEP void send(struct ring *r, const void *m)
          { memcpy(r->data + r->in++ % 4 * r->size, m, r->size); }
        KEEP int receive(struct ring *r, void *m)
          { return r->in != r->out && memcpy(m, r->data + r->out++ % 4 * r->size, r->size); }
        KEEP void set_logger(void (*f)(const char *)) { logger = f; }
        static void to_flash(const char *text) { USE(1200); }
        static void sent(int size) { USE(800); logger("sent"); sink = 0; }
        static void run(void) {
          struct message m = {3, sent, "abc"}, got;
          set_logger(to_flash); send(&ring, &m);
          while (receive(&ring, &got)) got.done(got.size);
        }""",
    "states": """
        struct machine { void (*state)(struct machine *, int); void (*on_error)(int); };
        static jmp_buf recover, *volatile current;
        static void give_up(int code) { USE(1100); longjmp(*current, code); }
        static void busy(struct machine *m, int event) { USE(800); m->on_error(1); sink = 0; }
        static void waiting(struct machine *m, int event) { USE(1400); m->state = busy; }
        KEEP void step(struct machine *m, int event) { m->state(m, event); sink = 0; }
        static void run(void) {
          static struct machine m;
          m = (struct machine){waiting, give_up}; current = &recover;
          if (!setjmp(recover)) for (;;) step(&m, input);
        }""",
    "protected calls": """
        struct guard { jmp_buf buffer; struct guard *outer; void (*undo)(void); };
        static struct guard *top; static void (*volatile job)(void);
        KEEP void fail(void) { top->undo(); longjmp(top->buffer, 1); }
        KEEP int protect(void (*body)(void), void (*undo)(void)) {
          struct guard g; g.outer = top; g.undo = undo; top = &g;
          int failed = setjmp(g.buffer);
          if (!failed) body();
          top = g.outer;
          return failed;
        }
        static void roll_back(void) { USE(1000); }
        static void parse(void) { USE(700); fail(); }
        static void load(void) { USE(300); job(); sink = 0; }
        static void run(void) { job = parse; sink = protect(load, roll_back); }""",
    "scheduler": """
        struct task { void (*run)(void *); void *user; uint16_t period; uint8_t ready; };
        struct sensor { int (*read)(void); void (*alarm)(int); };
        static struct task tasks[4]; static struct sensor sensors[3];
        KEEP int spawn(void (*f)(void *), void *user) {
          for (int i = 0; i < 4; i++)
            if (!tasks[i].run) return tasks[i] = (struct task){f, user, 10, 1}, i;
          return -1;
        }
        KEEP void attach(unsigned n, int (*read)(void), void (*alarm)(int))
          { sensors[n].read = read; sensors[n].alarm = alarm; }
        KEEP void schedule(void)
          { for (int i = 0; i < 4; i++) if (tasks[i].ready) tasks[i].run(tasks[i].user); }
        KEEP void check(unsigned n) { USE(500); sensors[n].alarm(sensors[n].read()); sink = 0; }
        static int thermometer(void) { USE(200); return input; }
        static void siren(int level) { USE(1000); }
        static void poll(void *user) { USE(400); check(*(int *)user); sink = 0; }
        static void draw(void *user) { USE(1500); }
        static void run(void) {
          int which = 1;
          attach(1, thermometer, siren); spawn(poll, &which); spawn(draw, 0); schedule();
        }""",
    **STYLES,
}
CXX = ["-xc++", "-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics"]


def build_application(name, core, *flags):
    Path("application.c").write_text(COMMON + APPLICATIONS[name])
    Path("application.ld").write_text(SCRIPT)
    options = ["-g", "-w", "-nostartfiles", "-Wl,--gc-sections", "-Tapplication.ld"]
    options += CXX if "class " in APPLICATIONS[name] else []
    run(*CORES[core], *options, *flags, "application.c", "-o", "application.elf")
    return Path("application.elf")
