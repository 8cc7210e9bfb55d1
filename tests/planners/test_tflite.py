"""Generated models, planned and then run in TensorFlow Lite Micro itself."""

import contextlib
import random
import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from manual import examples, python
from support import missing

import fitlink
from fitlink.tflite import SCHEMA, plan_memory

find_spec("tflite_micro") or missing("tflite-micro")  # It has no wheel for some machines.
runtime = import_module("tflite_micro").runtime
flatbuffers, schema = import_module("flatbuffers"), import_module(SCHEMA)

OPERATORS = ["FULLY_CONNECTED", "CONCATENATION", "IF"]
WIDTH = 8  # Of each subgraph's input and output.


def record(kind, **fields):
    made = getattr(schema, f"{kind}T")()
    vars(made).update(fields)
    return made


class RandomModel:
    """Dense layers of many widths, with skip connections and branches."""

    def __init__(self, seed):
        self.chance, self.numbers = random.Random(seed), np.random.default_rng(seed)
        codes = [getattr(schema.BuiltinOperator, name) for name in OPERATORS]
        self.model = record(
            "Model",
            version=3,
            buffers=[record("Buffer")],
            subgraphs=[],
            operatorCodes=[
                record("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code)
                for code in codes
            ],
        )
        self.subgraph(layers=14, may_branch=True)

    def tensor(self, graph, shape, data=None, kind="FLOAT32"):
        if data is not None:
            self.model.buffers.append(record("Buffer", data=np.frombuffer(data.tobytes(), "u1")))
        buffer = 0 if data is None else len(self.model.buffers) - 1
        kind = getattr(schema.TensorType, kind)
        graph.tensors.append(record("Tensor", shape=shape, type=kind, buffer=buffer))
        return len(graph.tensors) - 1

    def operator(self, graph, name, inputs, width, kind, **fields):
        output = self.tensor(graph, [1, width])
        options = {"builtinOptionsType": getattr(schema.BuiltinOptions, kind)}
        options |= {"builtinOptions": record(kind, **fields), "opcodeIndex": OPERATORS.index(name)}
        graph.operators.append(record("Operator", inputs=inputs, outputs=[output], **options))
        return output

    def dense(self, graph, source, width):
        shape = [width, graph.tensors[source].shape[1]]
        values = self.numbers.standard_normal(shape, "float32") / np.float32(shape[1] ** 0.5)
        inputs = [source, self.tensor(graph, shape, values), -1]
        return self.operator(graph, "FULLY_CONNECTED", inputs, width, "FullyConnectedOptions")

    def branch(self, graph, source):
        condition = self.tensor(graph, [1], np.array([self.chance.random() < 0.5]), "BOOL")
        inputs = [condition, self.dense(graph, source, WIDTH)]
        arms = {f"{arm}SubgraphIndex": self.subgraph(3) for arm in ("then", "else")}
        return self.operator(graph, "IF", inputs, WIDTH, "IfOptions", **arms)

    def subgraph(self, layers, may_branch=False):
        graph = record("SubGraph", tensors=[], operators=[])
        number = len(self.model.subgraphs)
        self.model.subgraphs.append(graph)
        values = [self.tensor(graph, [1, WIDTH])]
        for _ in range(layers):
            if (choice := self.chance.random()) < 0.3:
                pair = [values[-1], self.chance.choice(values)]
                width = sum(graph.tensors[each].shape[1] for each in pair)
                options = "ConcatenationOptions"
                values.append(self.operator(graph, "CONCATENATION", pair, width, options, axis=1))
            elif choice < 0.4 and may_branch:
                values.append(self.branch(graph, values[-1]))
            else:
                values.append(self.dense(graph, values[-1], self.chance.randint(1, 60)))
        graph.inputs, graph.outputs = values[:1], [self.dense(graph, values[-1], WIDTH)]
        return number

    def __bytes__(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def run(model, capfd):
    """The output, and the bytes that the runtime says that it planned."""
    interpreter = runtime.Interpreter.from_bytes(model, arena_size=1 << 20)
    interpreter.set_input(np.arange(WIDTH, dtype="float32")[None], 0)
    interpreter.invoke()
    interpreter.print_allocations()
    head = re.search(r"allocation head (\d+)", capfd.readouterr().err)
    return interpreter.get_output(0).tolist(), int(head[1])


def test_the_runtime_agrees_on_outputs_and_sizes(capfd):
    improved = branched = 0
    for seed in range(60):
        generated = RandomModel(seed)
        planned = plan_memory(model := bytes(generated))
        expected, greedy = run(model, capfd)
        assert run(planned.model, capfd) == (expected, planned.arena.size), seed
        assert planned.arena.bound <= planned.arena.size <= planned.arena.greedy == greedy, seed
        assert (planned.model == model) == (planned.arena.size == greedy)
        assert planned.model.index(model) % 64 == 0  # So its weights are aligned as before.
        improved += planned.model != model
        branched += planned.model != model and len(generated.model.subgraphs) > 1
    assert improved > branched > 0


@pytest.fixture
def improvable():
    models = map(RandomModel, range(60))
    return next(each for each in models if plan_memory(bytes(each)).model != bytes(each))


def test_the_example_in_the_manual_keeps_other_metadata(improvable):
    improvable.model.metadata = [record("Metadata", name=b"author", buffer=0)]
    Path("model.tflite").write_bytes(bytes(improvable))
    python(examples("docs/memory-planners.md", "python")[1])
    written = schema.ModelT.InitFromPackedBuf(Path("planned.tflite").read_bytes())
    assert [entry.name for entry in written.metadata] == [b"author", b"OfflineMemoryAllocation"]
    with pytest.raises(fitlink.LinkError, match=r"planned.tflite: .* has a memory plan already"):
        plan_memory("planned.tflite")


@pytest.mark.parametrize(
    ("fields", "why"),
    [({"shapeSignature": [1, -1]}, "is not fixed"), ({"type": 5}, "has the type STRING")],
)
def test_a_tensor_of_unknown_size_is_refused(improvable, fields, why):
    vars(improvable.model.subgraphs[0].tensors[0]).update(fields)
    with pytest.raises(fitlink.LinkError, match=why):
        plan_memory(bytes(improvable))


@pytest.mark.parametrize(
    ("name", "shape", "why"),
    [
        (b"SignalRfft", [1, 1], None),
        (b"TFLite_Detection_PostProcess", [1, 1], None),
        (b"TFLite_Detection_PostProcess", [], "gives no shapes"),
        (b"Upsample", [1, 1], "the custom operator Upsample may resize"),
    ],
)
def test_only_known_custom_operators_are_planned(improvable, name, shape, why):
    model, custom = improvable.model, schema.BuiltinOperator.CUSTOM
    model.operatorCodes.append(record("OperatorCode", builtinCode=custom, customCode=name))
    operator = model.subgraphs[-1].operators[-1]
    operator.opcodeIndex = len(OPERATORS)
    model.subgraphs[-1].tensors[operator.outputs[0]].shape = shape
    with pytest.raises(fitlink.LinkError, match=why) if why else contextlib.nullcontext():
        assert plan_memory(bytes(improvable)).arena.size


def test_a_damaged_model_is_planned_or_refused(improvable):
    chance, model = random.Random(0), bytes(improvable)
    with pytest.raises(fitlink.LinkError, match="damaged"):
        plan_memory(model[: len(model) // 2])
    for _ in range(150):
        damaged = bytearray(model)
        damaged[chance.randrange(1500)] = chance.randrange(256)
        with contextlib.suppress(fitlink.LinkError):
            plan_memory(damaged, effort=0.01)
