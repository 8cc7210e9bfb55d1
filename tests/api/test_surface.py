"""What holds for every public function."""

import inspect
import pickle
import sys
import typing
from pathlib import Path

import numpy as np
import pytest
from linking import compile_, write
from manual import examples
from support import run

import fitlink

MODULES = [fitlink, fitlink.pack, fitlink.containers, fitlink.visa, fitlink.tflite]
NAMED = {
    f"{each.__name__}.{name}": getattr(each, name) for each in MODULES for name in each.__all__
}
FUNCTIONS = {name: value for name, value in NAMED.items() if inspect.isfunction(value)}
PLAN = b'[memory.ram]\nsize = "1K"\n[buffer.samples]\nsize = 100\n'


@pytest.fixture
def code():
    return Path(compile_("f.c", "int f(void) { return 1; }", "-fPIC")).read_bytes()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_has_annotations_and_an_example(name):
    function = FUNCTIONS[name]
    assert set(typing.get_type_hints(function)) == {
        *inspect.signature(function).parameters,
        "return",
    }
    assert f"{function.__name__}(" in function.__doc__


def test_a_plain_import_reaches_the_modules():
    names = (
        "containers.read executorch.MemoryPlanner pack.save tflite.plan_memory tvm.export visa.read"
    )
    run(
        sys.executable, "-c", ";".join(["import fitlink", *map("fitlink.{}".format, names.split())])
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: fitlink.link([b"", None]),
            r"inputs\[1\] must be a str or bytes or a path, not None",
        ),
        (lambda: fitlink.link(bytearray(1)), "inputs must be a list, not bytearray"),
        (lambda: fitlink.link(args=["-e", 0]), r"args\[1\] must be"),
        (lambda: fitlink.link(entry=0), "entry must be a str or None, not int"),
        (lambda: fitlink.link(shared="no"), "shared must be a bool"),
        (lambda: fitlink.link(output=1), "output must be"),
        (lambda: fitlink.link(plan=7), "plan must be a Plan or a mapping or"),
        (lambda: fitlink.jit([None]), r"inputs\[0\] must be"),
        (lambda: fitlink.measure([], at=[0]), "at must be a mapping or None, not list"),
        (lambda: fitlink.read_section("a.elf", None), "name must be a str"),
        (lambda: fitlink.size(None), "file must be"),
        (lambda: fitlink.place({}, effort="high"), "effort must be a float"),
        (lambda: fitlink.embed(12, symbol="s"), "source must be"),
        (lambda: fitlink.save("a.o"), "root must be a Module, not str"),
        (lambda: fitlink.Module("_lib", objects="a.o"), "objects must be a list, not str"),
        (lambda: fitlink.containers.read(0), "source must be"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(TypeError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "names"),
    [
        (lambda code: fitlink.link([code], shared=True, pie=True), "shared or pie"),
        (lambda code: fitlink.link([code], args=["--no-such-option"]), "args"),
        (lambda code: fitlink.link([code], shrink=["everything"], output=None), "shrink"),
        (lambda code: fitlink.measure([code], at={"txet": 0}), "at"),
        (lambda code: fitlink.measure([code], stack_end=-1), "stack_end"),
        (lambda code: fitlink.measure_stack([code], entries=["f", "g"]), "entries"),
        (lambda code: fitlink.size(code, by="colour"), "by"),
        (lambda code: fitlink.size(code, budget="flash"), "budget"),
        (lambda code: fitlink.format_size(fitlink.size(code), "pdf"), "format"),
        (lambda code: fitlink.format_size(fitlink.size(code), top=-1), "top"),
        (lambda code: fitlink.embed(code, symbol="s", alignment=3), "alignment"),
        (lambda code: fitlink.embed(code, symbol="s", section="a b"), "section"),
        (lambda code: fitlink.embed(code, symbol="s", target="vax"), "target"),
        (lambda code: fitlink.embed(code, symbol="int", form="c"), "symbol"),
        (lambda code: fitlink.embed(code, "blob.txt", symbol="s"), "output"),
        (lambda code: fitlink.save(fitlink.Module("cuda", code), tvm="new"), "tvm"),
        (lambda code: fitlink.link([]), "inputs"),
        (lambda code: fitlink.build("int x;", "vax"), "target"),
        (lambda code: fitlink.Target(""), "description"),
        (lambda code: fitlink.containers.create({"z80": code}), "entries"),
        (
            lambda code: fitlink.containers.prune(write("f.o", code), keep=["z80"], dry_run=True),
            "keep",
        ),
    ],
)
def test_a_wrong_value_is_named(code, call, names):
    with pytest.raises(ValueError, match=f"check the argument {names}$") as caught:
        call(code)
    assert isinstance(caught.value, fitlink.LinkError)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_bad_input_is_not_a_wrong_value(code):
    with pytest.raises(fitlink.LinkError) as caught:
        fitlink.link([code[:100]], args=["-shared"])
    assert not isinstance(caught.value, ValueError)


def test_iterators_and_arrays_are_taken(code):
    linked = fitlink.link(iter([np.frombuffer(code, "u1")]), args=iter(["-shared"]))
    assert repr(linked) == f"<Linked: {len(linked.image)} bytes, 0 warnings>"
    assert fitlink.measure([code], stack_end=np.int64(4096)) == fitlink.measure([code])


@pytest.mark.parametrize("output", [None, "f.so"])
def test_a_result_that_has_been_read_can_be_pickled(code, output):
    linked = fitlink.link([code], shared=True, output=output)
    address = linked.symbols["f"].address
    assert pickle.loads(pickle.dumps(linked)).symbols["f"].address == address


def test_a_plan_may_be_bytes():
    assert fitlink.load_plan(PLAN) == fitlink.load_plan(write("plan.toml", PLAN))
    assert repr(fitlink.place(PLAN)) == "<Placement: 1 items, peak 100, 0 conflicts, optimal>"
    table = fitlink.place(b"id,lower,upper,size\na,0,2,8\nb,1,3,4\n", capacity=12)
    assert table.peak == 12


def test_the_page_for_compilers():
    source = "int triple(int n) { return 3 * n; }"
    arm = "-mthumb", "-mcpu=cortex-m4"
    given = {
        "host_object": compile_("host.c", source, "-fPIC"),
        "device_object": compile_("device.c", source, *arm, compiler="arm-none-eabi-gcc"),
    }
    start = "".join(f"{name} = open({path!r}, 'rb').read()\n" for name, path in given.items())
    program = start + "\n".join(examples("docs/compilers.md", "python"))
    assert run(sys.executable, "-c", program).stdout.split() == [
        "42",
        "42",
        "0x1",
        "0x20000000",
        "True",
    ]
