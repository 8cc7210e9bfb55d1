"""Well-defined C in which an index seems to be for one array, and reaches something else.

Each has declarations, statements that put `big` where `fire` finds it, and the call in `fire`. The
call has a harmless target too, and `big` another caller, so nothing else looks amiss.
"""

from stack.programs import PRELUDE, build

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
}


def build_overrun(name, target, compiler, *flags):
    declared, statements, call = OVERRUNS[name]
    source = f"""{PRELUDE}
    #define FENCE __asm volatile("" ::: "memory")
    typedef size_t __attribute__((may_alias)) Word;
    volatile int chosen;
    KEEP int big(int x) {{ volatile char pad[900]; touch(pad); return x; }}
    KEEP int small(int x) {{ return x; }}
    {declared}
    KEEP void fire(int x) {{ volatile char pad[500]; touch(pad); sink = {call}; }}
    void start(void) {{
      hook = big; hook(0);
      {statements}
      FENCE; fire(0); finish();
    }}"""
    lld = compiler == "clang"
    link = ["-Ttext=0x8000000", "-Tdata=0x20000000", *(["--image-base=0"] if lld else [])]
    return build(target, source, "-g", "-fno-pie", *flags, compiler=compiler, link=link, lld=lld)
