"""Gives a `.tflite` model the offline memory plan that TensorFlow Lite Micro reads.

The plan is the metadata entry `OfflineMemoryAllocation`: a version, the numbers of subgraphs and of
tensors, and each tensor's offset in the arena, or -1. TensorFlow Lite Micro describes it in
`docs/memory_management.md`. Sizes and lifetimes here are the ones that its allocator works out.

The model is read with the schema in the `tflite-micro` package. Its objects are typed as `Any`.
"""

import importlib
import math
import struct
from dataclasses import dataclass, field
from typing import Any

from fitlink.containers.paths import view_of
from fitlink.diagnostics import LinkError, error, show
from fitlink.files import Outputs
from fitlink.parameters import Output, Source, checked
from fitlink.placement.arenas import Arena, Tensor, greedy_peak, improve

__all__ = ["Arena", "PlannedModel", "plan_memory"]

SCHEMA = "tflite_micro.tensorflow.lite.micro.python.schema_py_generated"
IDENTIFIER = b"TFL3"
METADATA = b"OfflineMemoryAllocation"
PLAN_VERSION = 1
UNPLANNED = -1  # As an offset. As a step, it is that of a tensor that nothing uses.
ALIGNMENT = 16
LARGEST_ARENA = 1 << 31
MOST_STEPS = 1 << 22  # Subgraphs that each run the next twice would otherwise take for ever.
DEEPEST_NESTING = 64
WIDTHS = {
    **dict.fromkeys(("BOOL", "INT4", "INT8", "UINT8"), 1),
    **dict.fromkeys(("BFLOAT16", "FLOAT16", "INT16", "UINT16"), 2),
    **dict.fromkeys(("FLOAT32", "INT32", "RESOURCE", "UINT32"), 4),
    **dict.fromkeys(("COMPLEX64", "FLOAT64", "INT64", "UINT64"), 8),
    "COMPLEX128": 16,
}
# The fields of the options of IF, WHILE and CALL_ONCE that name subgraphs, in the order they run.
SUBGRAPH_FIELDS = {
    "IfOptionsT": ("thenSubgraphIndex", "elseSubgraphIndex"),
    "WhileOptionsT": ("condSubgraphIndex", "bodySubgraphIndex"),
    "CallOnceOptionsT": ("initSubgraphIndex",),
}
# A custom operator may give its outputs other shapes than the file does. The runtime's own do not.
SIGNAL_OPERATORS = b"""Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSquareRoot
    FilterBankSpectralSubtraction Framer Irfft OverlapAdd PCAN Rfft Stacker Window"""
DETECTION = b"TFLite_Detection_PostProcess"
CUSTOM_OPERATORS = {
    *(b"CIRCULAR_BUFFER", b"TFLM_DECODE", DETECTION),
    *(b"Signal" + name for name in SIGNAL_OPERATORS.split()),
}
# Of the root table. Every field after the version is an offset.
VERSION_FIELD, BUFFERS_FIELD, METADATA_FIELD, ROOT_FIELDS = 0, 4, 6, 10
FILE_ALIGNMENT = 64


@dataclass(frozen=True)
class PlannedModel:
    """`model` is the new file. If the runtime's own layout is as small, it is the old one."""

    model: bytes = field(repr=False)
    arena: Arena


@checked
def plan_memory(model: Source, output: Output = None, *, effort: float = 1) -> PlannedModel:
    """Plan the tensors of a model, given as a path or as bytes. Raises `LinkError`.

        planned = fitlink.tflite.plan_memory("model.tflite", "planned.tflite")
        print(planned.arena.greedy - planned.arena.size, "bytes saved")

    `effort` scales the search.
    """
    view, name = view_of(model)
    data = bytes(view)
    if data[4:8] != IDENTIFIER:
        raise error("bad-model", "not a .tflite model", place=name)
    schema = _import(SCHEMA)
    try:
        graph = Graph(schema, schema.ModelT.InitFromPackedBuf(data), name)
        tensors = graph.tensors()
    except (struct.error, IndexError, KeyError, TypeError, ValueError) as cause:
        raise error("bad-model", f"damaged .tflite model: {cause}", place=name) from None
    listed = list(tensors.values())
    if sum(tensor.size for tensor in listed) >= LARGEST_ARENA:
        raise graph.refusal("its tensors take 2 GiB or more")
    arena, offsets = improve(listed, ALIGNMENT, greedy_peak(listed, ALIGNMENT), effort)
    if offsets is not None:
        places = dict(zip(tensors, offsets, strict=True))
        rows = [places.get(key, UNPLANNED) for key in graph.lifetimes]
        words = [PLAN_VERSION, len(graph.subgraphs), len(rows), *rows]
        data = _with_plan(schema, data, struct.pack(f"<{len(words)}i", *words), graph)
    if output is not None:
        Outputs.made_from([model]).write(output, data)
    return PlannedModel(data, arena)


class Graph:
    """A model's tensors, each known by the numbers of its subgraph and of itself."""

    def __init__(self, schema: Any, model: Any, name: str) -> None:
        self.name = name
        self.subgraphs, self.buffers = _listed(model.subgraphs), _listed(model.buffers)
        self.custom_names = [code.customCode for code in _listed(model.operatorCodes)]
        self.types = {number: name for name, number in vars(schema.TensorType).items()}
        if any(entry.name == METADATA for entry in _listed(model.metadata)):
            raise self.refusal("it has a memory plan already, on which its operators may rely")
        if any(buffer.offset > 1 for buffer in self.buffers):
            raise self.refusal("its weights lie outside the flatbuffer")
        self.lifetimes = {
            (number, index): [UNPLANNED, UNPLANNED]
            for number, subgraph in enumerate(self.subgraphs)
            for index in range(len(_listed(subgraph.tensors)))
        }
        self.step = 0
        self._run(0, depth=0)

    def refusal(self, why: str) -> LinkError:
        return error("unsupported", f"cannot plan this model: {why}", place=self.name)

    def tensors(self) -> dict[tuple[int, int], Tensor]:
        """Those that lie in the planned part of the arena."""
        sizes = {key: self._size(*key) for key in self.lifetimes}
        return {key: Tensor(size, *self.lifetimes[key]) for key, size in sizes.items() if size}

    def _size(self, number: int, index: int) -> int:
        tensor = self.subgraphs[number].tensors[index]
        name, data = show(tensor.name or b"%d" % index), self.buffers[tensor.buffer].data
        if tensor.isVariable and number:
            # For these the runtime looks up the offset of another tensor.
            raise self.refusal(f"the variable {name} is not in the first subgraph")
        if tensor.isVariable or (data is not None and len(data)):
            return 0
        shape = list(map(int, _listed(tensor.shape)))
        if min([*shape, *_listed(tensor.shapeSignature)[1:]], default=0) < 0:
            raise self.refusal(f"the shape of {name} is not fixed")
        if (kind := self.types.get(tensor.type, tensor.type)) not in WIDTHS:
            raise self.refusal(f"{name} has the type {kind}")
        return math.prod(shape) * WIDTHS[kind]

    def _run(self, number: int, depth: int) -> None:
        """Each operator is a step, and so is the start of a subgraph that one runs."""
        if depth > DEEPEST_NESTING or self.step > MOST_STEPS:
            raise self.refusal("its subgraphs run each other without end")
        subgraph = self.subgraphs[number]
        self._use(number, subgraph.inputs, creates=True)
        for operator in _listed(subgraph.operators):
            self._check_custom(subgraph, operator)
            self.step += 1
            self._use(number, operator.outputs, creates=True)
            options = operator.builtinOptions
            for name in SUBGRAPH_FIELDS.get(type(options).__name__, ()):
                self.step += 1
                self._run(getattr(options, name), depth + 1)
            self._use(number, operator.inputs)
            self._use(number, operator.outputs)
        self._use(number, subgraph.outputs, creates=True)

    def _check_custom(self, subgraph: Any, operator: Any) -> None:
        name = self.custom_names[operator.opcodeIndex]
        if name and name not in CUSTOM_OPERATORS:
            raise self.refusal(f"the custom operator {show(name)} may resize its outputs")
        shapes = (subgraph.tensors[index].shape for index in _listed(operator.outputs))
        if name == DETECTION and not all(map(_listed, shapes)):
            raise self.refusal(f"the file gives no shapes to the outputs of {show(name)}")

    def _use(self, number: int, indices: Any, *, creates: bool = False) -> None:
        for index in _listed(indices):
            if index >= 0:  # An optional input that is left out is -1.
                life = self.lifetimes[number, int(index)]
                life[:] = self.step if creates and life[0] == UNPLANNED else life[0], self.step


def _with_plan(schema: Any, data: bytes, plan: bytes, graph: Graph) -> bytes:
    """Put a new root table in front of the file, which stays as it is, byte for byte.

    Packing the model again would lose its weights' alignment, and fields of a newer schema.
    """
    builder = _import("flatbuffers").Builder(len(data) + len(plan))
    root = schema.Model.GetRootAs(data)._tab
    vtable = root.Pos - struct.unpack_from("<i", data, root.Pos)[0]
    field_count = struct.unpack_from("<H", data, vtable)[0] // 2 - 2
    fields = {slot: root.Offset(4 + 2 * slot) for slot in range(field_count)}
    fields = {slot: offset for slot, offset in fields.items() if offset}
    if max(fields) >= ROOT_FIELDS:
        raise graph.refusal("its schema is newer than this fitlink")

    def add_bytes(contents: bytes, alignment: int) -> int:
        builder.Prep(alignment, len(contents))
        return int(builder.CreateByteVector(contents))

    # A builder counts offsets back from the end, and a vector begins with its length.
    old_start = add_bytes(data, FILE_ALIGNMENT) - 4

    def extended(slot: int, table: int) -> int:
        count = root.VectorLen(fields[slot]) if slot in fields else 0
        old = [root.Indirect(root.Vector(fields[slot]) + 4 * at) for at in range(count)]
        builder.StartVector(4, count + 1, 4)
        for offset in reversed([*(old_start - position for position in old), table]):
            builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())

    contents = add_bytes(plan, ALIGNMENT)
    schema.BufferStart(builder)
    schema.BufferAddData(builder, contents)
    buffer = schema.BufferEnd(builder)
    entry = schema.MetadataT()
    entry.name, entry.buffer = METADATA, len(graph.buffers)
    offsets = {
        slot: old_start - root.Indirect(root.Pos + offset)
        for slot, offset in fields.items()
        if slot != VERSION_FIELD
    }
    offsets[BUFFERS_FIELD] = extended(BUFFERS_FIELD, buffer)
    offsets[METADATA_FIELD] = extended(METADATA_FIELD, entry.Pack(builder))
    builder.StartObject(ROOT_FIELDS)
    schema.ModelAddVersion(builder, schema.Model.GetRootAs(data).Version())
    for slot, offset in offsets.items():
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    builder.Finish(builder.EndObject(), IDENTIFIER)
    return bytes(builder.Output())


def _listed(vector: Any) -> list[Any]:
    """A vector that the file leaves out is read as `None`."""
    return [] if vector is None else list(vector)


def _import(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as cause:
        message = f"cannot import TensorFlow Lite Micro: {cause}"
        raise error("no-tflite-micro", message, notes=["pip install tflite-micro"]) from None
