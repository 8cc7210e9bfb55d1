"""The record of each CPU, and the hooks by which a CPU changes what shared code does."""

import re
from pathlib import Path

import pytest
from linking import Elf, compile_

import fitlink
from fitlink.targets import cpus, target_class

SOURCE = Path(fitlink.__file__).parent
# An EM_ name, a header's machine compared with a number, or one CPU's record or folder.
CPU_TEST = re.compile(
    r"\bEM_[A-Z0-9]|\.machine(\[0\])? (==|!=|in|not in) [({\[]?\d|\b[A-Z]\w*Cpu\b"
    rf"|fitlink\.targets\.({'|'.join(cpu.target[0] for cpu in cpus.CPUS.values())})\b"
)


def test_only_targets_and_containers_tell_one_cpu_from_another():
    paths = [path.relative_to(SOURCE) for each in ("*.py", "*.pxd") for path in SOURCE.rglob(each)]
    found = {
        path: [match[0] for match in CPU_TEST.finditer((SOURCE / path).read_text())]
        for path in paths
    }
    assert found[Path("targets/cpus.py")]
    shared = {path for path in found if path.parts[0] not in ("targets", "containers")}
    # A CPU's decoder and its rewriter are its own too, and may read its build attributes.
    decoders = [cpu for cpu in cpus.CPUS.values() if cpu.decoder]
    own = {
        (f"{folder}/{cpu.decoder}.py", f"fitlink.targets.{cpu.target[0]}")
        for cpu in decoders
        for folder in ("stack/machines", "shrink/code")
    }
    assert {(path.as_posix(), each) for path in shared for each in found[path]} <= own


@pytest.mark.parametrize("key", cpus.CPUS)
def test_a_record_and_its_target_name_each_other(key):
    assert type(target_class(*key).cpu) is type(cpus.CPUS[key])


def test_another_word_size_has_the_same_facts():
    x32, unknown = cpus.cpu_for(62, 4), cpus.cpu_for(9999, 8)
    assert (x32.word_size, x32.decoder, cpus.CPUS[62, 8].word_size) == (4, "x86", 8)
    assert (unknown.machine, unknown.decoder, unknown.target) == (9999, "", ("", ""))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("marked", ["reference", "definition"])
def test_a_cpu_chooses_how_the_marks_of_a_symbol_merge(monkeypatch, order, marked):
    sources = {"reference": ".globl _start; _start: bl f", "definition": ".globl f; f: ret"}
    sources[marked] += "; .variant_pcs f"
    objects = [
        compile_(f"{name}.s", text, compiler="aarch64-linux-gnu-gcc-12")
        for name, text in sources.items()
    ][::order]

    def is_marked():
        return bool(Elf(fitlink.link(objects).image).symbols["f"]["st_other"]["local"])

    def from_definition(self, ours, theirs, *, defines):
        return theirs if defines else ours

    assert is_marked()
    monkeypatch.setattr(cpus.AArch64Cpu, "merge_other", from_definition)
    assert is_marked() == (marked == "definition")
