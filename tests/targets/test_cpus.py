"""The record of each CPU, and the hooks by which a CPU changes what shared code does."""

import re
from pathlib import Path

import pytest
from elftools.elf.enums import ENUM_D_TAG_COMMON, ENUM_RELOC_TYPE_x64
from linking import Elf, compile_, ld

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
    # A CPU's stack decoder is its own too, and may read that CPU's build attributes.
    decoders = [cpu for cpu in cpus.CPUS.values() if cpu.decoder]
    own = {
        (f"stack/machines/{cpu.decoder}.py", f"fitlink.targets.{cpu.target[0]}") for cpu in decoders
    }
    assert {(str(path), each) for path in shared for each in found[path]} <= own


@pytest.mark.parametrize("key", cpus.CPUS)
def test_a_record_and_its_target_name_each_other(key):
    assert type(target_class(*key).cpu) is type(cpus.CPUS[key])


def test_another_word_size_has_the_same_facts():
    x32, unknown = cpus.cpu_for(62, 4), cpus.cpu_for(9999, 8)
    assert (x32.word_size, x32.decoder, cpus.CPUS[62, 8].word_size) == (4, "x86", 8)
    assert (unknown.machine, unknown.decoder, unknown.target) == (9999, "", ("", ""))


PROGRAM = """
    .globl _start, exported
    .type chosen, @gnu_indirect_function
    _start: call imported@plt; call chosen@plt
    mov imported_data@gotpcrel(%rip), %rax
    add own@gotpcrel(%rip), %rax
    mov thread@gottpoff(%rip), %rax
    chosen: ret
    .data; .balign 8
    exported: .quad own + 3, exported + 16, imported + 5, imported_data - 8
    own: .quad 0
    .section .tdata, "awT"; .quad 1; thread: .quad 2
"""
LIBRARY = """
    .globl imported, imported_data
    .type imported, @function; imported: ret
    .data; .type imported_data, @object; .size imported_data, 8; imported_data: .quad 0
"""


def dynamic_rows(elf, name):
    """Each row with its addend, which for REL is what the loader finds in the word."""
    rows = []
    for row in elf.sections[name].iter_relocations():
        if row.is_RELA():
            addend = row["r_addend"]
        elif row["r_info_type"] == ENUM_RELOC_TYPE_x64["R_X86_64_JUMP_SLOT"]:
            addend = 0  # The word leads to the lazy resolver.
        else:
            addend = int.from_bytes(elf.read(row["r_offset"], 8), "little", signed=True)
        rows.append((row["r_offset"], row["r_info_type"], row["r_info_sym"], addend))
    return rows


def link_both_ways(monkeypatch, inputs, words):
    """Code starts on a page of its own, so the size of the tables before it moves nothing."""
    explicit = Elf(fitlink.link(inputs, args=words).image)
    monkeypatch.setattr(cpus.X86_64Cpu, "implicit_addends", True)
    return explicit, Elf(fitlink.link(inputs, args=words).image)


@pytest.mark.parametrize("words", [["-shared"], ["-pie"], []])
def test_rel_tables_ask_the_loader_for_what_rela_tables_do(monkeypatch, words):
    ld("-shared", compile_("library.s", LIBRARY), "-o", "library.so")
    rela, rel = link_both_ways(monkeypatch, [compile_("a.s", PROGRAM), "library.so"], words)

    assert not [name for name in rel.sections if name.startswith(".rela")]
    for table in ("dyn", "plt"):
        expected = dynamic_rows(rela, f".rela.{table}")
        assert any(addend for *_, addend in expected)
        assert dynamic_rows(rel, f".rel.{table}") == expected
        assert rel.file.get_section(rel.sections[f".rel.{table}"]["sh_link"]).name == ".dynsym"

    tags = {tag["d_tag"]: tag["d_val"] for tag in rel.sections[".dynamic"].iter_tags()}
    rows, plt = rel.sections[".rel.dyn"], rel.sections[".rel.plt"]
    assert not [name for name in tags if name.startswith("DT_RELA")]
    assert (tags["DT_REL"], tags["DT_RELSZ"]) == (rows["sh_addr"], rows["sh_size"])
    assert (tags["DT_JMPREL"], tags["DT_PLTRELSZ"]) == (plt["sh_addr"], plt["sh_size"])
    assert (tags["DT_RELENT"], tags["DT_PLTREL"]) == (16, ENUM_D_TAG_COMMON["DT_REL"])
    assert tags["DT_RELCOUNT"] == rela.tags("DT_RELACOUNT")[0]["d_val"]


def test_static_start_up_code_finds_its_rel_table(monkeypatch):
    source = """
        .globl _start; .weak __rel_iplt_start, __rel_iplt_end
        .type chosen, @gnu_indirect_function
        _start: call chosen; chosen: ret
        .data; bounds: .quad __rel_iplt_start, __rel_iplt_end
    """
    rela, rel = link_both_ways(monkeypatch, [compile_("a.s", source)], [])
    assert dynamic_rows(rel, ".rel.plt") == dynamic_rows(rela, ".rela.plt") != []
    start = rel.sections[".rel.plt"]["sh_addr"]
    bounds = b"".join(address.to_bytes(8, "little") for address in (start, start + 16))
    assert rel.read(rel.address("bounds"), 16) == bounds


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
