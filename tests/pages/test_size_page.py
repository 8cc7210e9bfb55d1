"""The size page, asked the questions that an engineer asks."""

import json
import re
import sys
from pathlib import Path

import pytest
from linking import Elf, compile_, ld, write
from playwright.sync_api import expect
from reports.gpu_programs import cubin
from reports.programs import SCRIPT, compile_arm, firmware
from support import ROOT, command, run

from pages.browsing import HOSTILE, box, click_row, facts, find, is_whole, visit

STACK_SCRIPT = """
MEMORY { FLASH (rx) : ORIGIN = 0, LENGTH = 64K  RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 16K }
ENTRY(reset)
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) } >FLASH
  .bss (NOLOAD) : { . += 4; *(.bss*) } >RAM
  .stack (NOLOAD) : ALIGN(8) { . += %d; stack_top = .; } >RAM
}
"""
STACK_PROGRAM = """\
extern char stack_top[];
volatile int ticks;
void dropped(void) { for (int i = 0; i < 99; i++) ticks += ticks * i / 7 + ticks % 9 + ticks; }
__attribute__((noinline)) void render(void) { volatile char page[904]; page[ticks] = 1; }
void tick(void) { ticks++; }
void reset(void) { for (;;) render(); }
__attribute__((section(".vectors"))) void *const vectors[16] = {stack_top, reset, [15] = tick};
"""
PASSES = """
namespace llvm { struct Function; }
#define PASS(name, size) namespace { struct name { \\
  __attribute__((used)) void runOnFunction(llvm::Function &) { asm(".skip " #size); } }; }
PASS(LoopStrengthReductionLegacyPass, 30) PASS(LoopStrengthReductionNewPass, 20)
void runOnFunctionAndModule() { asm(".skip 900"); }
template <class T> struct Holder { static void runOnFunction() { asm(".skip 10"); } };
template struct Holder<int>;
template struct Holder<long>;
"""


@pytest.fixture(scope="module")
def cortex_m(tmp_path_factory):
    """The folder of a firmware with newlib, and its report."""
    folder = tmp_path_factory.mktemp("workloads")
    run(sys.executable, ROOT / "benchmarks/workloads/make.py", folder, "cortex-m")
    ld("@link.rsp", "-o", "out", "--report=r.html", cwd=folder / "cortex-m")
    return folder / "cortex-m"


def link_with_stack(room):
    main = compile_arm("main.c", STACK_PROGRAM, "-g")
    script = write("app.ld", STACK_SCRIPT % room)
    ld("--gc-sections", "-T", script, main, "-o", "out", "--report=r.html", "--report=r.json")
    return json.loads(Path("r.json").read_text())["stack"]


def test_a_chosen_item_stays(page, cortex_m):
    symbol = Elf(cortex_m / "out").symbols["_vfiprintf_r"]
    visit(page, cortex_m / "r.html")
    page.locator(".search").fill("printf")
    listed = page.locator(".row").all_inner_texts()
    click_row(page, "_vfiprintf_r")
    for other in (page.locator(".row").first, box(page, "_vfprintf_r")):
        other.hover()
    shown = facts(page)
    assert (shown["name"], shown["Size"]) == ("_vfiprintf_r", f"{symbol['st_size']:,} bytes")
    assert shown["Address"] == f"{symbol['st_value'] - 1:#010x}"
    assert re.fullmatch(r"/.*/libc\.a\(.*vfiprintf\.o\)", shown["File"])
    assert page.locator(".row").all_inner_texts() == listed


def test_every_function_is_found(page, cortex_m):
    table = Elf(cortex_m / "out").sections[".symtab"].iter_symbols()
    functions = [each for each in table if each["st_info"]["type"] == "STT_FUNC"]
    assert len(functions) > 200
    visit(page, cortex_m / "r.html")
    # Within the page, since a pointer would take minutes. Two files may have a static of one name.
    addresses = page.evaluate(
        """names => names.map(name => {
            const search = document.querySelector(".search");
            search.value = name;
            search.dispatchEvent(new Event("input"));
            const rows = [...document.querySelectorAll(".row")];
            const others = rows.findIndex(row => row.firstChild.textContent !== name);
            return rows.slice(0, others < 0 ? undefined : others).map(row => {
                row.click();
                return document.querySelector(".panel").textContent;
            }).join();
        })""",
        [each.name for each in functions],
    )
    for function, shown in zip(functions, addresses, strict=True):
        assert f"{function['st_value'] & ~1:#010x}" in shown, function.name

    find(page, "HardFault_Handler")
    expect(page.locator(".row .where")).to_have_text("alias of Default_Handler")
    page.locator(".panel").get_by_role("button", name="Default_Handler").first.click()
    assert "HardFault_Handler" in facts(page)["Other names"]


def test_the_panel_has_the_line_the_frame_and_the_chain(page):
    link_with_stack(2048)
    visit(page)
    click_row(page, "FLASH")
    box(page, "render").click()
    shown = facts(page)
    assert (shown["Source"], shown["Stack frame"]) == ("main.c:4", "904 bytes")
    assert shown["Why it is live"] == "kept by reset in main.o\nreset is the entry point"
    find(page, "tick")
    assert facts(page)["Source"] == "main.c:5"  # The rows of `dropped` lie over it too.
    assert facts(page)["Why it is live"].endswith("the script says KEEP for .vectors")
    expect(page.locator("#warnings")).to_be_hidden()

    command("size", "out", "--html", "r.html")
    visit(page)
    find(page, "render")
    assert facts(page)["Source"] == "main.c:4" and "--report" in facts(page)["Why it is live"]


def test_an_overlay_has_no_other_s_line(page):
    source = "".join(
        f'__attribute__((section(".{name}"))) int {name}(void) {{ return 1; }}\n'
        for name in ("text", "one", "two")
    )
    script = (
        "SECTIONS { .text 64 : { *(.text) } OVERLAY 256 : { .one { *(.one) } .two { *(.two) } } }"
    )
    ld(compile_arm("a.c", source, "-g"), "-T", write("a.ld", script), "-etext", "--report=r.html")
    visit(page)
    for name, line in (("text", "a.c:1"), ("one", None), ("two", None)):
        find(page, name)
        assert facts(page).get("Source") == line


def test_the_chain_names_the_user_among_those_of_one_section(page):
    source = "void leaf(void); void idle(void) {} void user(void) { leaf(); } void last(void) {}"
    files = [
        compile_("a.c", "void idle(void); void _start(void) { idle(); }"),
        compile_("b.c", source),
        compile_("c.c", "void leaf(void) {} void unused(void) {}"),
    ]
    ld(*files, "--gc-sections", "-o", "out", "--report=r.html")
    visit(page)
    find(page, "unused")
    assert facts(page)["Why it is live"].splitlines() == [
        "its input section, shared with 1 other symbol, is",
        "kept by user in b.o, whose section is",
        "kept by _start in a.o",
        "_start is the entry point",
    ]


def test_files_of_one_name_are_apart(page):
    files = [
        compile_arm(f"src/{folder}/util.c", f"const char {folder}[{size}] = {{1}};")
        for folder, size in (("a", 300), ("b", 200), ("c", 20), ("d", 10))
    ]
    run("arm-none-eabi-ar", "qcs", "lib.a", *files[2:])
    big = compile_arm("big.c", "const char big[400] = {1};")
    ld(*files[:2], big, "--whole-archive", "lib.a", "-e0", "-o", "out", "--report=r.html")
    visit(page)
    page.get_by_label("Grouping").select_option("file")
    click_row(page, "flash")
    expect(page.locator(".row:has(.share)")).to_have_text(
        [re.compile(each) for each in ("big.o400 B", "a/util.o300 B", "b/util.o200 B", "lib.a30 B")]
    )
    click_row(page, "lib.a")
    expect(page.locator(".row:has(.share) .name")).to_have_text(["util.o", "util.o (2)"])


def test_a_stack_that_may_overflow_is_at_the_top(page):
    stack = link_with_stack(928)
    assert max(entry["bytes"] for entry in stack["entries"]) <= 928 < stack["total"]
    visit(page)
    warning = page.locator("#warnings button")
    expect(warning).to_have_text(
        f"the main stack may need {stack['total']} bytes, and has room for 928 bytes"
    )
    expect(warning).to_be_in_viewport()
    warning.click()
    expect(page.locator(".total")).to_be_in_viewport()


def test_the_stack_has_a_line_for_each_frame(page, cortex_m):
    [start, *_] = json.loads(command("stack", cortex_m / "out", "--json").stdout)["entries"]
    visit(page, cortex_m / "r.html")
    page.locator("#shortcuts").get_by_text("Stack").click()
    entry = page.locator(".entry").first
    expect(entry.locator("td:last-child")).to_have_text([step["name"] for step in start["chain"]])
    expect(entry.locator("td:nth-child(2)").last).to_have_text(f"{start['bytes']:,} B")
    expect(page.locator(".assumptions li").first).to_have_text(re.compile("^Assumedthe code keeps"))


def test_overflows_and_budgets_are_at_the_top(page):
    ld(*firmware(flash="2K"), "-o", "out", "--report=r.html", status=1)
    visit(page)
    expect(page.locator("#warnings")).to_have_text(re.compile(r"FLASH overflows by 1,\d+ bytes"))
    write("app.ld", SCRIPT % "16K")
    ld("-T", "app.ld", "main.o", "libgfx.a", "-o", "out")
    command("size", "out", "--budget", "ram=1K", "--html", "r.html", status=1)
    visit(page)
    expect(page.locator("#warnings")).to_have_text("Budgets: ram is over its limit")
    expect(page.locator("td").nth(2)).to_have_text("1,024 B")


def test_long_names_are_told_apart(page):
    ld(compile_("a.cc", PASSES), "-e0", "-o", "out", "--report=r.html")
    visit(page)
    page.locator(".search").fill("runOnFunction")
    names = page.locator(".row .name")
    expect(names).to_have_text(
        [
            "LoopStrengthReductionLegacyPass::runOnFunction",
            "LoopStrengthReductionNewPass::runOnFunction",
            "Holder<int>::runOnFunction()",
            "Holder<long>::runOnFunction()",
            "runOnFunctionAndModule",
        ]
    )
    assert all(map(is_whole, names.all()))
    names.first.click()
    shown = facts(page)
    assert shown["name"].startswith("(anonymous namespace)::LoopStrengthReductionLegacyPass::")
    page.locator(".search").fill(shown["Symbol"])
    expect(names).to_have_text(["LoopStrengthReductionLegacyPass::runOnFunction"])


def test_back_goes_up(page):
    ld(*firmware(), "-o", "out", "--report=r.html")
    visit(page)
    path = page.locator(".path button")
    steps = ["All", "FLASH", ".rodata", "libgfx.a", "font.o"]
    areas = [box(page, name).bounding_box() for name in ("font::glyphs", "pool")]
    glyphs, pool = (area["width"] * area["height"] for area in areas)
    assert 2.5 < glyphs / pool < 4.5  # 3000 bytes to 1000, less titles.
    click_row(page, "FLASH")
    box(page, "font.o").first.click(position={"x": 5, "y": 5})
    for depth in (5, 4, 3):
        expect(path).to_have_text(steps[:depth])
        page.go_back()
    page.reload()
    expect(path).to_have_text(steps[:2])
    page.locator(".search").press_sequentially("COUNTER")
    expect(page.locator(".row .where")).to_have_text(
        ["FLASH \u203a .data (load image) \u203a main.o", "RAM \u203a .data \u203a main.o"]
    )
    page.go_back()
    expect(path).to_have_text(steps[:2])
    page.locator(".legend button", has_text=".stack").click()
    expect(page.locator(".row .name").first).to_have_text("(reserved for stack_size)")


def test_the_keyboard_is_enough(page):
    ld(*firmware(), "-o", "out", "--report=r.html")
    visit(page)
    path = page.locator(".path button")
    for key in ("/", "ArrowDown", "ArrowDown", "Enter", "Enter"):
        page.keyboard.press(key)
    expect(path).to_have_text(["All", "RAM", ".bss"])
    page.keyboard.press("Escape")
    expect(path).to_have_text(["All", "RAM"])
    page.keyboard.type("/glyphs\n")
    assert facts(page)["Size"] == "3,000 bytes"
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")  # The first step of where it is.
    expect(path).to_have_text(["All", "FLASH"])
    page.keyboard.press("/")
    page.keyboard.type("no such thing")
    expect(page.locator(".list")).to_have_text("Nothing matches.")


def test_the_demo_has_one_figure_for_ram(page):
    demo = ROOT / "examples/demo"
    kernel = compile_arm("kernel.c", (demo / "kernel.c").read_text())
    ld(kernel, f"--plan={demo}/plan.toml", "-o", "out", "--report=r.html", "--report=r.json")
    report = json.loads(Path("r.json").read_text())
    extent = report["regions"][1]["used"]
    assert extent > report["ram"] + 1000  # The buffers are in banks of their own.
    visit(page)
    card = page.locator(".memory").nth(1)
    expect(card.locator(".figure")).to_contain_text(f"{report['ram']:,} of 8,192 bytes")
    expect(card.locator(".note")).to_contain_text(f"{extent - report['ram']:,} bytes of the free")
    assert f"{extent:,}" not in page.locator("body").inner_text()
    click_row(page, "ram")
    expect(page.locator("#sizes .row:has(.where) .name")).to_have_text(
        ["samples", "filtered", re.compile("the stack|taps"), re.compile("the stack|taps")]
    )


def test_names_stay_text(page):
    source = "".join(
        f'.data\n"{name}": .skip {400 - i}\n.size "{name}", {400 - i}\n'
        for i, name in enumerate(HOSTILE)
    )
    ld(compile_arm("a.s", source), "-e0", "-o", "<b>out")
    ld(compile_arm("b.s", ".data\n.skip 1"), "-e0", "-o", "old")
    command("size", "<b>out", "--html", "r.html", "--diff", "old")
    visit(page)
    page.locator(".search").fill("ram")
    expect(page.locator(".row .name")).to_have_text(HOSTILE)
    find(page, HOSTILE[2])
    assert facts(page)["name"] == HOSTILE[2]
    expect(page.locator(".part td:last-child")).to_contain_text(HOSTILE)
    expect(page).to_have_title("Sizes of <b>out")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_kernels_are_drawn_by_architecture_and_template(page):
    Path("k.cubin").write_bytes(cubin())
    command("size", "k.cubin", "--html", "r.html")
    visit(page)
    for step in ("GPU kernels", "sm_90", "big"):
        click_row(page, step)
    expect(page.locator(".path button")).to_have_text(["All", "GPU kernels", "sm_90", "big"])
    page.locator(".row").click()
    assert facts(page)["Size"] == "256 bytes"
    code, registers = page.locator(".part td").all_inner_texts()[:2]
    assert code.endswith(" B") and registers.isdigit()
    expect(page.locator(".part h2").last).to_have_text("Kernels that spill")
