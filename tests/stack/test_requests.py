"""What a plan is asked for when calls make cycles, and how its answers are checked."""

import pytest

from fitlink import measure_stack
from fitlink.plan import Plan, Stack
from fitlink.stack.report import plan_lines
from stack.emulator import measured_depth
from stack.programs import PRELUDE, build


def asked(program, **facts):
    report = measure_stack(program, plan=Plan(stack=Stack(**facts)))
    return [line.partition(" = ")[0] for line in plan_lines(report.entries)]


def bound(program, **facts):
    return measure_stack(program, plan=Plan(stack=Stack(**facts))).total


def function(name, size, body):
    return (
        f"KEEP int {name}(int n) {{ volatile char pad[{size}]; touch(pad); {body} return *pad; }}"
    )


@pytest.mark.parametrize("target", ["thumb2", "aarch64"])
def test_an_interpreter_is_one_request(target):
    steps = (function(f"step{n}", 100 * n, "if (n) hook(n - 1);") for n in range(1, 7))
    choices = "".join(f"hook = step{n}; hook(3);" for n in range(1, 7))
    source = f"{PRELUDE} {''.join(steps)} void start(void) {{ {choices} finish(); }}"
    program = build(target, source, "-O1")
    assert asked(program) == ["[stack.recursion]", '"<pointers>"']
    measured = measured_depth(program)
    assert measured <= bound(program, recursion={"<pointers>": 4}) <= 1.05 * measured


def test_cycles_that_share_a_function_are_one_request():
    helpers = (function(f"help{n}", 8, "if (n) panic(n - 1);") for n in range(4))
    panic = function("panic", 50, "help0(n); help1(n); help2(n); help3(n);")
    source = f"{PRELUDE} int panic(int); {''.join(helpers)} {panic}"
    program = build("thumb2", source + "void start(void) { help0(zero); finish(); }", "-O1")
    assert asked(program) == ["[stack.recursion]", "panic"]


def test_many_recursions_are_one_request():
    walks = (function(f"walk{n}", 40 * n, f"if (n) walk{n}(n - 1);") for n in range(1, 9))
    calls = "".join(f"walk{n}(zero + 4);" for n in range(1, 9))
    source = f"{PRELUDE} {''.join(walks)} void start(void) {{ {calls} finish(); }}"
    program = build("riscv32", source, "-O1")
    assert asked(program) == ["[stack.recursion]", '"<calls>"']
    assert bound(program, recursion={"<calls>": 5}) == measured_depth(program)


def test_list_that_leaves_out_a_callback_that_leads_back():
    source = f"""{PRELUDE} Function volatile other; int run(int);
        {function("old", 8, "")} {function("again", 500, "if (n) run(n - 1);")}
        {function("run", 8, "hook(n);")}
        void start(void) {{
          other = again; other(0); hook = old; hook = again; run(3); finish();
        }}"""
    program, calls = build("thumb2", source, "-O1"), {"run": ["old"]}
    assert bound(program, calls=calls) is None
    assert measured_depth(program) <= bound(program, calls=calls, recursion={"run": 4})
    assert bound(program, calls=calls, recursion={"run > again": 0}) < 1000
