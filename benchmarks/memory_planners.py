"""Compare the memory planners with their frameworks' own, in the frameworks' runtimes.

    python benchmarks/memory_planners.py tflite MODEL.tflite...   # needs tflite-micro
    python benchmarks/memory_planners.py executorch [NAME...]     # needs executorch, transformers

Each model runs on the same random input with both plans, and must give the same bytes.
"""

import argparse
import copy
import os
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

# In place of this folder, whose kernels.py transformers would take for a package that it knows.
sys.path[0] = str(Path(__file__).resolve().parent.parent / "src")

import fitlink  # noqa: E402

RUNS = 3  # A model with state shows a fault only on a later run.
EXAMPLE_MODELS = ("ds_cnn", "resnet8", "mobilenet_v1_025")
HUB_MODELS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "resnet50": "microsoft/resnet-50",
    "whisper": "openai/whisper-tiny",
}


def show(name, theirs, ours, arena, seconds):
    print(
        f"{name:40} theirs {theirs:10,}  ours {ours:10,}  saved {theirs - ours:9,}  "
        f"{arena.size / max(arena.bound, 1) - 1:.1%} over the bound  {seconds:.2f} s",
        flush=True,
    )


def run_tflite(model):
    """The outputs, and the bytes of the arena's head, which holds kernels' scratch buffers too."""
    from tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(model, arena_size=64 << 20)
    graph, chance = (
        runtime.convert_bytearray_to_object(model).subgraphs[0],
        np.random.default_rng(0),
    )
    outputs = []
    for _ in range(RUNS):
        for index in range(len(graph.inputs)):
            wanted = interpreter.get_input_details(index)
            values = chance.uniform(-100, 100, wanted["shape"])
            interpreter.set_input(values.astype(wanted["dtype"]), index)
        interpreter.invoke()
        outputs += [interpreter.get_output(index).tobytes() for index in range(len(graph.outputs))]
    with tempfile.TemporaryFile() as log:
        errors = os.dup(2)
        os.dup2(log.fileno(), 2)
        interpreter.print_allocations()
        os.dup2(errors, 2)
        log.seek(0)
        return outputs, int(re.search(rb"allocation head (\d+)", log.read())[1])


def tflite(paths):
    import tflite_micro  # noqa: F401 (its import is not timed)

    for path in map(Path, paths):
        started = time.process_time()
        planned = fitlink.tflite.plan_memory(path)
        seconds = time.process_time() - started
        (expected, theirs), (outputs, ours) = map(run_tflite, (path.read_bytes(), planned.model))
        assert outputs == expected, f"{path}: the outputs differ"
        show(path.name, theirs, ours, planned.arena, seconds)


def torch_model(name):
    import torch
    import transformers

    torch.manual_seed(0)
    if name in EXAMPLE_MODELS:
        from executorch.examples.models import MODEL_NAME_TO_MODEL, model_factory

        return model_factory.EagerModelFactory.create_model(*MODEL_NAME_TO_MODEL[name])[:2]

    class FirstOutput(torch.nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, values):
            return self.model(values)[0]

    model = transformers.AutoModel.from_pretrained(HUB_MODELS[name])
    if name == "whisper":
        return FirstOutput(model.encoder), (torch.randn(1, 80, 3000),)
    values = torch.randint(1000, (1, 64)) if name == "minilm" else torch.randn(1, 3, 224, 224)
    return FirstOutput(model), (values,)


def executorch(names):
    import torch
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
    from executorch.exir.memory_planning import Verifier
    from executorch.exir.passes import MemoryPlanningPass
    from executorch.runtime import Runtime

    class TimedPlanner(fitlink.executorch.MemoryPlanner):
        seconds = 0

        def replan(self, *arguments):
            started = time.process_time()
            sizes = super().replan(*arguments)
            self.seconds += time.process_time() - started
            return sizes

    def run(edge, planner, inputs):
        config = ExecutorchBackendConfig(memory_planning_pass=MemoryPlanningPass(planner))
        program = edge.to_executorch(config)
        exported = program.exported_program()
        Verifier(
            exported.graph_module, True, True, True, exported.graph_signature
        ).verify_storage_reuse()
        method = Runtime.get().load_program(program.buffer).load_method("forward")
        outputs = [output.numpy().tobytes() for output in method.execute(inputs)]
        return outputs, sum(program.executorch_program.execution_plan[0].non_const_buffer_sizes)

    for name in names or [*EXAMPLE_MODELS, *HUB_MODELS]:
        model_name, _, backend = name.partition("+")  # As in minilm+xnnpack.
        model, inputs = torch_model(model_name)
        exported = torch.export.export(model.eval(), inputs)
        edge = to_edge_transform_and_lower(
            exported, partitioner=[XnnpackPartitioner()] * bool(backend)
        )
        planner = TimedPlanner()
        expected, theirs = run(copy.deepcopy(edge), None, inputs)
        outputs, ours = run(edge, planner, inputs)
        assert outputs == expected, f"{name}: the outputs differ"
        show(name, theirs, ours, planner.arenas[-1], planner.seconds)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tflite, executorch)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("framework", choices=parts)
    parser.add_argument("models", nargs="*")
    options = parser.parse_args()
    parts[options.framework](options.models)
