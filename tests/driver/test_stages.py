"""The stages can be run one at a time, with a caller's own steps and sink."""

import re

import pytest
from linking import compile_
from support import ROOT

import fitlink
from fitlink.api.linking import make_options
from fitlink.driver.stages import arrange, emit, place, resolve
from fitlink.model.outcome import Outcome
from fitlink.passes.inputs.load import load_inputs
from fitlink.passes.inputs.search_paths import Finder
from fitlink.passes.output.sink import Sink

PROGRAM = "int counter = 3; void _start(void) { counter++; }"


def arranged_link():
    options = make_options([compile_("a.c", PROGRAM)], [])
    outcome = Outcome(options)
    return arrange(resolve(load_inputs(Finder(options), outcome), outcome), outcome), outcome


def test_a_sink_gets_the_bytes_of_an_ordinary_link():
    class Memory(Sink):
        def send(self, writer, size, render):
            self.image = writer.to_memory(size)
            render(writer)

    arranged, outcome = arranged_link()
    sink = Memory(outcome)
    emit(place(arranged, outcome), sink, outcome)
    assert outcome.image is None
    assert bytes(sink.image) == bytes(fitlink.link(["a.o"]).image)


def test_an_extra_step_runs_until_it_changes_nothing():
    arranged, outcome = arranged_link()
    [data] = [each for each in arranged.contents.outputs if each.name == b".data"]

    def move_data():
        data.start = 0x900000
        return data.address != data.start

    place(arranged, outcome, [("the data", move_data)])
    assert data.address == 0x900000


def test_a_step_that_never_settles_is_named():
    with pytest.raises(fitlink.LinkError, match="the restless step keeps changing"):
        place(*arranged_link(), [("the restless step", lambda: True)])


def test_the_architecture_names_only_files_that_exist():
    text = (ROOT / "docs/architecture.md").read_text()
    paths = set(re.findall(r"`([a-z_]+/[a-z_/]*(?:\.py|\.pxd)?)`", text))
    assert len(paths) > 30
    homes = ROOT, ROOT / "src/fitlink"
    assert [path for path in paths if not any((home / path).exists() for home in homes)] == []
