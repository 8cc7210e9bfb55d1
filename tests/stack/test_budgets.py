"""`fitlink stack --diff` and `--budget`."""

import json

import pytest
from linking import write
from support import command

from stack.programs import PRELUDE, build

SOURCE = """
int count(int n) { return n ? count(n - 1) + count(n - 2) + sink : 0; }
void start(void) { volatile char pad[SIZE]; touch(pad); }
void timer(void) { EXTRA; }
__attribute__((section(".vectors"))) void *const vectors[] = {(void *)0x20001000, start, timer};
"""


def program(name, size, extra="sink = 1"):
    text = PRELUDE + SOURCE.replace("SIZE", str(size)).replace("EXTRA", extra)
    built = build("thumb2", text, "-O1")
    return write(name, built.read_bytes())


def stack(*arguments, status=0):
    return command("stack", *arguments, status=status)


@pytest.mark.parametrize("kept", ["elf", "json", "report"])
def test_a_diff_reads_each_form_of_the_old_program(kept):
    old, new = program("old.elf", 104), program("new.elf", 304)
    data = json.loads(stack(old, "--json").stdout)
    for entry in data["entries"]:
        entry.pop("room")  # Format 1 need not have it.
    if kept != "elf":
        old = write("old.json", json.dumps(data if kept == "json" else {"stack": data}))
    changes = json.loads(stack(new, "--diff", old, "--json").stdout)["diff"]
    assert [(each["name"], each["change"]) for each in changes] == [("total", 200), ("start", 200)]
    assert "+200" in stack(new, "--diff", old).stdout
    stack(new, "--diff", old, "--budget", "total=+200", "--budget", "timer=+0")
    failure = stack(new, "--diff", old, "--budget", "start=+199", status=1)
    assert "start is over its budget by 1 bytes" in failure.stderr


def test_a_budget_holds_up_to_its_limit():
    file = program("app.elf", 104)
    total = json.loads(stack(file, "--json").stdout)["total"]
    data = json.loads(stack(file, "--json", "--budget", f"total={total}").stdout)
    assert data["budgets"] == [{"name": "total", "used": total, "limit": total}]
    assert "over its budget" in stack(file, "--budget", f"total={total - 1}", status=1).stderr


def test_no_bound_fails_every_budget():
    old, new = program("old.elf", 104), program("new.elf", 104, "sink = count(sink)")
    result = stack(new, "--diff", old, "--budget", "total=1M", "--json", status=1)
    assert "total has no bound" in result.stderr
    assert [each["new"] for each in json.loads(result.stdout)["diff"]] == [None, None]
    failure = stack(old, "--diff", new, "--budget", "total=+1M", status=1)
    assert "has no bound in new.elf" in failure.stderr


def test_mistakes_are_named():
    file = program("app.elf", 104)
    assert "there is no entry strat" in stack(file, "--budget", "strat=1", status=1).stderr
    assert "needs --diff" in stack(file, "--budget", "total=+1", status=2).stderr
    for text in ("[]", '{"version": 1}', '{"stack": null}', "plain"):
        failure = stack(file, "--diff", write("old.json", text), status=1)
        assert "neither a linked ELF file nor" in failure.stderr
