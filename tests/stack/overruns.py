"""Well-defined C in which an index seems to be for one array, and reaches something else.

Each has declarations, statements that put `big` where `fire` finds it, and the call in `fire`. The
call has a harmless target too, and `big` another caller, so nothing else looks amiss. With `AGAIN`
defined, `big` calls `fire` in turn, three deep.
"""

from stack.programs import PRELUDE, build


def placed(section, first, contents, gap, second, more):
    """Two arrays in this order, so that `folded` can be what a compiler makes of `table[i - 4]`."""
    arrays = [
        f".globl {name}; .type {name}, %object; {name}: {words}; .size {name}, . - {name};"
        for name, words in ((first, contents), (second, more))
    ]
    between = f".fill {gap}, 4;".join(arrays)
    return f'__asm(".section {section}; .balign 4; {between} .text");'


def apart(first, gap, second):
    arrays = placed(".data", first, ".space 8", gap, second, ".space 8")
    return f"extern Function volatile {first}[2], {second}[2]; {arrays}"


def constants(first, held, gap, second, other):
    words = [f".dc.a {name}, small" for name in (held, other)]
    arrays = placed(".rodata", first, words[0], gap, second, words[1])
    return f"extern const Function {first}[2], {second}[2]; {arrays}"


OVERRUNS = {
    "assigned with a name": (
        "struct { int n; char name[124]; Function a, b, c, d; } s, t;",
        "t.b = small; fire(0); s.b = big; FENCE; t = s;",
        "t.b(0)",
    ),
    "copied as words": (
        "struct { int n; char name[12]; Function a, b, c, d; } s, t;"
        "KEEP void copy(Word *to, Word *from, int n)"
        "{ for (; n; n--, to += 2, from += 2) to[0] = from[0], to[1] = from[1]; }",
        "t.b = small; fire(0); s.b = big; copy((Word *)&t, (Word *)&s, 4 + zero);",
        "t.b(0)",
    ),
    "copied but for its head": (
        "struct { int n; char name[8]; Function run; } s, t;",
        "t.run = small; fire(0); s.run = big;"
        "memcpy((char *)&t + sizeof t.n, (char *)&s + sizeof s.n, sizeof s - sizeof s.n + zero);",
        "t.run(0)",
    ),
    "decoded but for its head": (
        "struct { int n; char name[8]; Function run; } s, t;",
        "t.run = small; fire(0); s.run = big;"
        "for (int k = 4; k < sizeof s + zero; k++) ((char *)&t)[k] = ((char *)&s)[k] ^ zero;",
        "t.run(0)",
    ),
    "member chosen by its offset": (
        "struct { Function early[2], late; } s;",
        "s.early[zero] = small; s.late = big; FENCE; s.late(0); chosen = 2;",
        "(*(Function *)((char *)&s + chosen * sizeof(Function)))(0)",
    ),
    "every other element": (
        "struct { Function low[4], high[4]; } s;"
        "KEEP void put_pair(int i, Function f) { Function *p = s.high; p[2 * (i - 2)] = f; }",
        "s.low[zero] = s.high[zero] = small; FENCE; s.low[zero](0); put_pair(zero + 2, big);",
        "s.high[chosen](0)",
    ),
    "two banks filled in one line": (
        "struct { Function low[2], high[2]; } s;"
        "KEEP void put(int i, Function f) { if (i < 2) s.low[i] = f; else s.high[i - 2] = f; }",
        "s.high[zero] = small; put(zero, small); s.low[zero](0); put(zero + 2, big);",
        "s.high[chosen](0)",
    ),
    "two banks read in one line": (
        "struct { Function low[2], high[2]; } s;",
        "s.low[zero] = small;\ns.high[zero] = big;\nFENCE; s.high[zero](0); chosen = 2;",
        "({ int i = chosen; (i < 2 ? s.low[i] : s.high[i - 2])(0); })",
    ),
    "two tables filled in one line": (
        "static Function low[2], high[2];"
        "KEEP void put(int i, Function f) { if (i < 2) low[i] = f; else high[i - 2] = f; }",
        "high[zero] = small; put(zero, small); low[zero](0); put(zero + 2, big);",
        "high[chosen](0)",
    ),
    "filled by an index and read by name": (
        "static Function low[2], high[2];"
        "KEEP void put(int i, Function f) { if (i < 2) low[i] = f; else high[i - 2] = f; }",
        "put(zero, small); low[zero](0); put(zero + 2, big);",
        "high[0](0)",
    ),
    "negative index": (
        "Function table[2], others[4]; char after[4096];"
        "KEEP void put(int error, Function f) { table[error + 100] = f; }",
        "table[zero] = small; after[zero] = 1; put(zero - 100, big);",
        "table[chosen](0)",
    ),
    "walked backwards": (
        "struct { Function run; size_t key[3]; } s, t;"
        "KEEP void copy(Word *to, Word *from, int n) { while (n--) *--to = *--from ^ zero; }",
        "t.run = small; fire(0); s.run = big; copy((Word *)(&t + 1), (Word *)(&s + 1), 4 + zero);",
        "t.run(0)",
    ),
    "two banks of two types": (
        "struct { int (*low[2])(char *, char *); Function high[2]; } s;"
        "KEEP int other(char *p, char *q) { return *p; }",
        "s.low[zero] = other; s.high[zero] = big; FENCE; s.high[zero](0); chosen = 2;",
        "({ int i = chosen; i < 2 ? s.low[i & 1](0, 0) + 1 : s.high[i - 2](0); })",
    ),
    "cast and cast back": (
        "typedef int (*Any)(char *, char *); struct { Any low[2], high[2]; } s;"
        "KEEP void put(int i, Any f) { if (i < 2) s.low[i] = f; else s.high[i - 2] = f; }"
        "KEEP int other(char *p, char *q) { return 0; }",
        "s.high[0] = other; put(zero, other); s.high[0](0, 0); put(zero + 2, (Any)big);",
        "((Function)s.high[0])(0)",
    ),
    "a million elements away": (
        'Function table[2]; extern Function folded[] __asm("table-4000000");',
        "table[zero] = small; folded[zero + 1000000] = big;",
        "table[chosen](0)",
    ),
    "from a variable far before": (
        apart("before", 1000, "table") + 'extern Function folded[] __asm("table-4008");',
        "table[zero] = before[zero] = small; before[zero](0); AT(1002, folded[chosen] = big);",
        "table[chosen](0)",
    ),
    "from a variable far after": (
        apart("table", 1000, "after") + 'extern Function folded[] __asm("table+4008");',
        "table[zero] = after[zero] = small; after[zero](0); AT(-1002, folded[chosen] = big);",
        "table[chosen](0)",
    ),
    "in some turns of a loop": (
        apart("before", 2, "table") + 'extern Function folded[] __asm("table-16");',
        "table[zero] = before[zero] = small; before[zero](0);"
        "for (int k = 0; k < 5 + zero; k++) if (k + zero > 3) folded[k] = big;",
        "table[chosen](0)",
    ),
    "a member of a record far away": (
        'struct Driver ops; extern char folded[] __asm("ops-4000");',
        "ops.close = small; FENCE; AT(1001, *(Function *)(folded + 4 * chosen) = big);",
        "ops.close(0)",
    ),
    "the bytes of a pointer far away": (
        'Function kept, from; extern char folded[] __asm("kept-4000");',
        "kept = small; from = big; FENCE;"
        "for (int k = zero; k < 4; k++) AT(k + 4000, folded[chosen] = ((char *)&from)[k]);",
        "kept(0)",
    ),
    "the next constant table": (
        constants("before", "small", 0, "table", "big")
        + 'extern const Function folded[] __asm("table-8");',
        "before[zero](0); table[zero](0); chosen = 2;",
        "folded[chosen](0)",
    ),
    "a constant table far after": (
        constants("before", "small", 1000, "table", "big")
        + 'extern const Function folded[] __asm("table-4008");',
        "before[zero](0); table[zero](0); chosen = 1002;",
        "folded[chosen](0)",
    ),
    "a constant table before": (
        constants("table", "big", 0, "after", "small")
        + 'extern const Function folded[] __asm("table+8");',
        "after[zero](0); table[zero](0); chosen = -2;",
        "folded[chosen](0)",
    ),
    "addresses of data in bytes": (
        apart("from", 0, "spare") + "struct Driver quiet = {small}, loud = {big}, *volatile to;"
        "char *names[] = {(char *)&sink}; KEEP int get(int k) { return ((char *)from)[k] ^ zero; }",
        "to = &quiet; from[0] = (Function)&loud; from[1] = (Function)names; FENCE;"
        "for (int k = zero; k < 4; k++) ((volatile char *)&to)[k] = get(k);",
        "to->open(0)",
    ),
    "a buffer and a pointer filled in one line": (
        "static char name[4]; static Function kept; Function from;"
        "KEEP void put(int i, char c) { if (i < 4) name[i] = c; else ((char *)&kept)[i - 4] = c; }",
        "kept = small; from = big; FENCE; sink = name[zero];"
        "for (int k = zero; k < 4; k++) put(k + 4, ((char *)&from)[k]);",
        "kept(0)",
    ),
}


def build_overrun(name, target, compiler, *flags):
    declared, statements, call = OVERRUNS[name]
    source = f"""{PRELUDE}
    #define FENCE __asm volatile("" ::: "memory")
    #define AT(index, statement) (chosen = index, statement, chosen = 0)
    typedef size_t __attribute__((may_alias)) Word;
    volatile int chosen, turns;
    void fire(int);
    KEEP int big(int x) {{
      volatile char pad[900]; touch(pad);
    #ifdef AGAIN
      if (turns && turns--) fire(0);
    #endif
      return x + pad[0];
    }}
    KEEP int small(int x) {{ return x; }}
    {declared}
    KEEP void fire(int x) {{ volatile char pad[500]; touch(pad); sink = {call}; }}
    void start(void) {{
      hook = big; hook(0);
      {statements}
      FENCE; turns = 2; fire(0); finish();
    }}"""
    lld = compiler == "clang"
    link = ["-Ttext=0x8000000", "-Tdata=0x20000000", *(["--image-base=0"] if lld else [])]
    return build(target, source, "-g", "-fno-pie", *flags, compiler=compiler, link=link, lld=lld)
