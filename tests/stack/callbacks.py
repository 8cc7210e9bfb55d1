"""Random programs that keep callbacks in RAM, in every way that C programs commonly do.

Each layer's callbacks fire the layer below, so a call that is not traced makes a false cycle.
"""

import random

from fitlink.elf.image import Image
from fitlink.plan import Plan
from fitlink.stack.analysis import Analysis
from fitlink.stack.program import Executable
from stack.emulator import measured_depth
from stack.programs import PRELUDE, build

# Declarations, how `f` is kept as number `i` of three, and how number `i` is called. `@` stands
# for the layer.
WAYS = {
    "variable": ("Function v@;", "v@ = f;", "v@(x)"),
    "array": ("Function a@[3];", "a@[i] = f;", "a@[i](x)"),
    "counted array": (
        "static Function a@[4]; static int n@;",
        "if (!i) n@ = 0; if (n@ < 4) a@[n@++] = f;",
        "({ int r = 0; for (int k = 0; k < n@; k++) r += a@[k](x); r; })",
    ),
    "biased array": (
        "Function a@[3]; KEEP void put@(int i, Function f) { a@[i - 2 - @] = f; }",
        "put@(i + 2 + @ + zero, f);",
        "a@[i](x)",
    ),
    "backwards": (
        "Function a@[3]; KEEP int back@(Function *p, Function *first)"
        "{ int r = 0; while (p != first) if (*--p) r += (*p)(0); return r; }",
        "a@[i] = f;",
        "back@(a@ + 3, a@ + zero)",
    ),
    "records": (
        "struct { int key; Function run; void *user; } a@[3];",
        "a@[i].key = i; a@[i].run = f; a@[i].user = (void *)&sink;",
        "a@[i].run(*(int *)a@[i].user)",
    ),
    "array in a record": (
        "struct { int count; Function run[3]; } b@;",
        "b@.count++; b@.run[i] = f;",
        "b@.run[i](x)",
    ),
    "field": (
        "struct Driver d@;",
        "set_close(&d@, f);",
        "call_close(&d@)",
    ),
    "operations": (
        "struct Driver o@[3]; struct Device e@;",
        "o@[i].open = f; e@.ops = &o@[i];",
        "e@.ops->open(x)",
    ),
    "list": (
        "struct Node n@[3], *h@;",
        "if (!i) h@ = 0; n@[i].run = f; push(&h@, &n@[i]);",
        "({ int r = 0; for (struct Node *n = h@; n; n = n->next) r += n->run(x); r; })",
    ),
    "enclosing record": (
        "struct Work@ { Function run; int link; } w@; int *volatile l@;",
        "w@.run = f; l@ = &w@.link;",
        "((struct Work@ *)((char *)l@ - offsetof(struct Work@, link)))->run(x)",
    ),
    "copied": (
        "struct Command c@;",
        'struct Command c = {"", f, i}; memcpy(&c@, &c, sizeof c + zero);',
        "c@.run(x)",
    ),
    "assigned": (
        "struct { int pad[6]; Function run; } c@, e@;",
        'c@.run = f; __asm volatile("" ::: "memory"); e@ = c@;',
        "e@.run(x)",
    ),
    "packed": (
        "struct __attribute__((packed)) { char key; Function run; } p@[3];",
        "p@[i].run = f;",
        "p@[i].run(x)",
    ),
    "tagged": (
        "volatile size_t t@;",
        "t@ = (size_t)f ^ 0x40000000;",
        "((Function)(t@ ^ 0x40000000))(x)",
    ),
    "returned": (
        "static Function v@; KEEP Function get@(void) { return v@; }",
        "v@ = f;",
        "get@()(x)",
    ),
    "result parameter": (
        "static Function v@; KEEP void get@(Function *out) { *out = v@; }",
        "v@ = f;",
        "({ Function g; get@(&g); g(x); })",
    ),
    "ring": (
        "Function q@[4], *volatile in@ = q@, *volatile out@ = q@;",
        "*in@ = f; in@ = in@ == q@ + 3 ? q@ : in@ + 1;",
        "({ Function g = *out@; out@ = out@ == q@ + 3 ? q@ : out@ + 1; g(x); })",
    ),
    "allocated": (
        "struct Node *volatile m@;",
        "m@ = allocate(sizeof *m@); m@->run = f;",
        "m@->run(x)",
    ),
    "variadic": (
        "Function v@; KEEP void put@(int n, ...) { va_list v; va_start(v, n);"
        "while (n--) v@ = va_arg(v, Function); va_end(v); }",
        "put@(9 + zero, 0, 0, 0, 0, 0, 0, 0, 0, f);",
        "v@(x)",
    ),
    "ninth argument": (
        "Function v@; KEEP void put@(int a, int b, int c, int d, int e, int f, int g, int h,"
        "Function k) { sink = a + b + c + d + e + f + g + h; v@ = k; }",
        "put@(i, sink, sink, sink, sink, sink, sink, sink, f);",
        "v@(x)",
    ),
    "pair returned": (
        "struct Driver d@; KEEP struct Driver make@(Function f) { return (struct Driver){0, f}; }",
        "d@ = make@(f);",
        "d@.close(x)",
    ),
    "set by a callback": (
        "Function v@; KEEP void put@(Function f) { v@ = f; } void (*volatile s@)(Function) = put@;",
        "s@(f);",
        "v@(x)",
    ),
    "buffer beside": (
        "struct { int n; char text[8]; Function run; } r@; volatile char c@[4];",
        "r@.run = f; r@.text[i] = c@[i]; c@[zero] = r@.text[zero];",
        "r@.run(x)",
    ),
    "masked": (
        "struct { Function run[4], other[4]; } r@;",
        "r@.run[i & 3] = f; r@.other[i & 3] = hook;",
        "r@.run[(unsigned)i % 4](x)",
    ),
    "grid": (
        "struct { char name[4]; Function run[2]; } r@[3];",
        "r@[i].name[zero] = i; r@[i].run[i > 1] = f;",
        "r@[i].run[zero + (i > 1)](x)",
    ),
    "biased member": (
        "struct { Function low[3], high[3]; } r@;"
        "KEEP void put@(int i, Function f) { r@.high[i - 3] = f; }",
        "r@.low[i] = hook; put@(i + 3, f);",
        "r@.high[i](x)",
    ),
    "two banks": (
        "struct { Function low[2], high[4]; } r@;",
        "for (int k = 0; k < 5 + zero; k++) if (k < 2) r@.low[k] = hook; else r@.high[k - 2] = f;",
        "r@.high[i](x)",
    ),
    "copied as words": (
        "struct { size_t key[2]; Function run; } c@, e@;",
        "c@.run = f; for (int k = 0; k < 3 + zero; k++)"
        "((volatile Word *)&e@)[k] = ((volatile Word *)&c@)[k] ^ zero;",
        "e@.run(x)",
    ),
    "copied with a table": (
        "struct { Function first[20], run; } c@, e@;",
        'c@.run = f; __asm volatile("" ::: "memory"); e@ = c@;',
        "e@.run(x)",
    ),
    "sent as bytes": (
        "struct { int n; unsigned char data[16]; } q@; struct Driver o@;"
        "struct M@ { char text[4]; struct Driver *ops; } m@;"
        "KEEP void send@(int k, int byte) { q@.data[k] = byte ^ 1; }"
        "KEEP int take@(int k) { return q@.data[k] ^ 1; }",
        'struct M@ m = {"", &o@}; o@.open = f;'
        "for (int k = 0; k < sizeof m + zero; k++) send@(k, ((char *)&m)[k]);"
        "for (int k = 0; k < sizeof m + zero; k++) ((char *)&m@)[k] = take@(k);",
        "m@.ops->open(x)",
    ),
    "overlaid": (
        "union { struct { int n; Function few[2]; }; Function all[6]; } u@;",
        "u@.few[zero] = hook; u@.all[i + 1 + zero] = f;",
        "u@.all[3 - zero] ? u@.all[3](x) : u@.all[i + 1](x)",
    ),
}
SHARED = """
#ifdef __thumb__
void start(void);
void *const vectors[] = {(void *)0x20040000, start};
#endif
typedef size_t __attribute__((may_alias)) Word;
struct Device { int state; const struct Driver *ops; };
struct Node { struct Node *next; Function run; };
KEEP void set_close(struct Driver *d, Function f) { d->close = f; }
KEEP int call_close(struct Driver *d) { return d->close(1) + 1; }
KEEP void push(struct Node **head, struct Node *n) { n->next = *head; *head = n; }
KEEP void *allocate(size_t size) {
  static size_t heap[64], used;
  return (char *)heap + (used = (used + size) % 128);
}
"""
OPTIONS = ["-ffunction-sections", "-fdata-sections", "-fno-inline", "-fno-omit-frame-pointer"]


def source(chooser, ways):
    parts = [PRELUDE, SHARED]
    for layer, way in enumerate(ways):
        declared, kept, called = (text.replace("@", str(layer)) for text in WAYS[way])
        keep = chooser.choice(["KEEP", "KEEP", "static"])
        parts += [
            declared,
            f"{keep} void keep{layer}(int i, Function f) {{ {kept} }}",
            f"KEEP int fire{layer}(int i, int x) {{ return {called} + {chooser.randrange(2)}; }}",
        ]
        below = f"run{layer - 1}();" if layer else ""
        steps = ""
        for number in range(3):
            size, name = chooser.randrange(8, 400), f"callback{layer}_{number}"
            parts.append(
                f"static int {name}(int x) {{ volatile char pad[{size}]; touch(pad); {below}"
                f"return pad[0] + {number}; }}"
            )
            steps += (
                f"keep{layer}({number} + zero, {name}); sink = fire{layer}({number} + zero, 0);"
            )
        parts.append(f"KEEP void run{layer}(void) {{ {steps} }}")
    parts.append(f"void start(void) {{ run{len(ways) - 1}(); finish(); }}")
    return "\n".join(parts)


def build_callbacks(target, seed, ways=None, *options):
    """Return a program's path, and a description of it."""
    chooser = random.Random(f"{target} {seed}")
    ways = ways or chooser.choices(list(WAYS), k=3)
    compiler = chooser.choice(["gcc", "gcc", "clang"])
    flags = [
        chooser.choice(["-O0", "-O1", "-O2", "-O2", "-O3", "-Os", "-Os"]),
        "-fno-pie",
        *options,
    ]
    flags += [option for option in OPTIONS if chooser.random() < 0.3]
    flags += options or (["-g"] if chooser.random() < 0.8 else [])
    link = [chooser.choice(["-Ttext=0x100", "-Ttext=0x8000000"]), "-Tdata=0x20000000"]
    lld = compiler == "clang"
    link += ["--image-base=0"] if lld else []
    program = build(target, source(chooser, ways), *flags, compiler=compiler, link=link, lld=lld)
    return program, " ".join([target, compiler, *flags, link[0], *map(repr, ways)])


def check_calls(path):
    """Run a program. Return its depth, its bound, and the calls that were wrongly ruled out."""
    analysis = Analysis(Executable(Image(path.read_bytes())), Plan(), [])
    program, flow = analysis.program, analysis.pointers.flow
    answers = {
        (start, site.address): flow.targets(start, None, site.address)
        for start in analysis.pointers.live
        for site in analysis.source[start].sites
        if flow and not isinstance(site.target, int)
    }
    # Outlined code is part of each function that uses it.
    allowed = {}
    for (_, site), traced in answers.items():
        allowed.setdefault(site, set()).update(
            (traced.functions | traced.doubted) - traced.unlike if traced else program.functions
        )
    missed, previous = set(), None

    def watch(machine, address, pointer):
        nonlocal previous
        if address in program.functions and address not in allowed.get(previous, [address]):
            missed.add((program.name_at(previous), program.name_at(address)))
        previous = address

    return measured_depth(path, watch=watch), analysis.report().total, missed
