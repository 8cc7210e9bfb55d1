"""Reading plans: every spelling of one plan gives the same result, and mistakes are named."""

import json
import tomllib
from pathlib import Path

import pytest

from fitlink import LinkError
from fitlink.plan import Buffer, Memory, Plan, Stack, load_plan, place

TEXT = """\
version = 1
[memory.data]
origin = 0x70000
size = "64K"
banks = 4

[buffer.ping]
size = 8192
align = 32
apart_from = ["stack"]
live = [0, 4]

[stack]
margin = "0x40"
[stack.calls]
dispatch = ["ping", "render"]
[stack.recursion]
walk = 12
[stack.frames]
__mulsf3 = 64
[stack.priorities]
NMI_Handler = -2
"""
PLAN = Plan(
    memory={"data": Memory(origin=0x70000, size=65536, banks=4)},
    buffer={"ping": Buffer(size=8192, align=32, apart_from=("stack",), live=(0, 4))},
    stack=Stack(
        margin=64,
        calls={"dispatch": ("ping", "render")},
        recursion={"walk": 12},
        frames={"__mulsf3": 64},
        priorities={"NMI_Handler": -2},
    ),
)


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", "\r").encode("utf-16"),
        TEXT.replace("apart_from", "Apart-From").replace('"64K"', '"64 KiB"').encode(),
        TEXT.replace("banks = 4", 'banks = "4"').encode(),
        json.dumps(tomllib.loads(TEXT)).encode(),
    ],
)
def test_spellings_of_one_plan(data):
    Path("plan").write_bytes(data)
    assert load_plan("plan") == PLAN


def test_the_order_of_buffers_does_not_move_them():
    def addresses(names):
        return place(
            {"memory": {"m": {}}, "buffer": {name: {"size": 4} for name in names}}
        ).addresses

    assert addresses("abc") == addresses("cba")


def test_python_data():
    assert load_plan(tomllib.loads(TEXT)) == load_plan(PLAN) == PLAN
    with pytest.raises(LinkError, match=r"buffer\.a\.align: expected a power of two, found 3"):
        load_plan(Plan(buffer={"a": Buffer(size=1, align=3)}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[buffer.a]\nsize=1\nalgin=4", "buffer.a: unknown key 'algin'\n  did you mean align?"),
        ("[buffers.a]", "unknown key 'buffers'\n  did you mean buffer?"),
        ("[buffer.a]", "buffer.a: size is missing"),
        ("[buffer.a]\nsize='4Q'", "buffer.a.size: expected a number of bytes"),
        ("[buffer.a]\nsize=-1", "buffer.a.size: expected zero or more"),
        ("[buffer.a]\nsize=true", "buffer.a.size: expected a whole number"),
        ("[memory.a]\nholds=['cod']", "memory.a.holds: unknown kind of content 'cod'"),
        ("version=2\nnovelty=1", "version: this fitlink reads format 1, not 2"),
        ("[stack", "not valid TOML"),
        ('{"buffer": {"a": {"size": 1}, "a": {"size": 2}}}', "'a' is given twice"),
        pytest.param("a = " + "[" * 9999, "nested too deeply", id="deep"),
    ],
)
def test_mistakes(text, message):
    Path("plan.toml").write_text(text)
    with pytest.raises(LinkError) as failure:
        load_plan("plan.toml")
    assert str(failure.value).startswith(f"error: plan.toml: {message}")
