"""Random programs that reuse the slots of a frame, and that tell helpers what to do by a number.

Each store has a callback of its own and each use a call of its own, so any value that the analysis
loses shows as a call that it wrongly ruled out.
"""

import random
import re

from stack.programs import PRELUDE, build

SHARED = """
#define API __attribute__((noinline, noipa))
Function *volatile place;
int volatile *volatile counter;
unsigned volatile dice = %d;
static inline int chance(void) { return (dice = dice * 5 + 1) & 64; }
static int idle(int x) { return x; }
"""
# A statement and what it needs. `@` is its number, and each SLOT and NUMBER is chosen at random.
STATEMENTS = [
    ("SLOT = f@;", ""),
    ("SLOT = f@;", ""),
    ("SLOT = f@; call@(&SLOT);", "API void call@(Function *p) { sink = (*p)(0) + 1; }"),
    ("call@(&SLOT);", "API void call@(Function *p) { sink = (*p)(0) + 1; }"),
    ("call@(s);", "API void call@(Function *p) { sink = p[zero + 1](0) + 1; }"),
    ("sink = (*(Function volatile *)&SLOT)(0);", ""),
    ("*(Function volatile *)&SLOT = f@;", ""),
    ("*(Function volatile *)&SLOT = *(Function volatile *)&SLOT;", ""),
    ("s[chance() / 64] = f@;", ""),
    ("*(chance() ? &SLOT : &SLOT) = f@;", ""),
    ("set@(&SLOT);", "API void set@(Function *p) { if (chance()) *p = f@; }"),
    ("move@(&SLOT, &SLOT);", "API void move@(Function *p, Function *q) { *p = *q; }"),
    ("keep@(&SLOT);", "API void keep@(Function *p) { place = p; }"),
    ("call@();", "API void call@(void) { sink = (*place)(0) + 1; }"),
    ("set@();", "API void set@(void) { *place = f@; }"),
    ("p = same@(&SLOT);", "API Function *same@(Function *p) { return p; }"),
    ("call@(p);", "API void call@(Function *p) { sink = (*p)(0) + 1; }"),
    ("*p = f@;", ""),
    (
        "call@(0, 0, 0, 0, 0, 0, 0, 0, chance() ? SLOT : f@);",
        "API void call@(int a, int b, int c, int d, int e, int f, int g, int h, Function k)"
        "{ sink = k(0) + 1; }",
    ),
    ("n = NUMBER;", ""),
    ("n += NUMBER;", ""),
    ("m = NUMBER;", ""),
    ("counter = &m;", ""),
    ("*counter = NUMBER;", ""),
    *(
        (
            f"pick@({number}, f@); sink = v@(0);",
            f"Function v@ = idle; API void pick@({kind} n, Function f) {{ {body} }}",
        )
        for number, kind, body in [
            ("n", "int", "if (n == NUMBER) v@ = f; else sink = n, sink = 0;"),
            ("m", "unsigned char", "if (n > NUMBER) v@ = f; else sink = n, sink = 0;"),
            ("NUMBER", "short", "if (n - 2 < NUMBER) v@ = f; else sink = n, sink = 0;"),
            ("NUMBER", "unsigned", "while (n--) if (n == 1) v@ = f;"),
            (
                "n",
                "int",
                "switch (n) { case 0: sink = 1; case 1: v@ = f; break; case 2: sink++; break;"
                "case 3: sink--; case 4: sink *= 3; v@ = f; break; case 5: sink = 9; }",
            ),
        ]
    ),
]
NESTINGS = ["if (chance()) { %s }", "for (int i = zero; i < 2; i++) { %s }", "%s"]


def fill(chooser, text, number):
    text = re.sub("SLOT", lambda _: f"s[{chooser.randrange(2)}]", text.replace("@", str(number)))
    return re.sub("NUMBER", lambda _: str(chooser.randrange(5)), text)


def source(chooser):
    parts, groups = [PRELUDE, SHARED % chooser.randrange(1000)], []
    for group in range(8):
        statements = []
        for number in range(4 * group, 4 * group + chooser.randint(1, 4)):
            statement, helper = (fill(chooser, one, number) for one in chooser.choice(STATEMENTS))
            parts += [f"static int f{number}(int x) {{ return x + {number + 1}; }}", helper]
            statements.append(statement)
        groups.append(chooser.choice(NESTINGS) % " ".join(statements))
    parts.append(
        "Function spare = idle; API void run(void) {"
        "Function s[2] = {idle, idle}, *p = place = &spare; int n = 0; int volatile m = 0;"
        f"counter = &sink; {' '.join(groups)} }} void start(void) {{ run(); finish(); }}"
    )
    return "\n".join(parts)


def build_slots(seed):
    chooser = random.Random(seed)
    target = ["thumb1", "thumb2", "riscv32"][seed % 3]
    compiler, level = chooser.choice(["gcc", "clang"]), chooser.choice(["-O0", "-O1", "-O2", "-Os"])
    link = ["-Ttext=0x8000000", "-Tdata=0x20000000"]
    link += ["--image-base=0"] if compiler == "clang" else []
    text, lld = source(chooser), compiler == "clang"
    return build(target, text, level, "-fno-pie", compiler=compiler, link=link, lld=lld)
