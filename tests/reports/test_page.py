"""The HTML report, in a real browser that has no network."""

from pathlib import Path

import pytest
from linking import ld
from playwright.sync_api import expect, sync_playwright
from support import command, need

from reports.gpu_programs import cubin
from reports.programs import compile_arm, firmware

HOSTILE = ["</script>", "<!--<script>", "</script><img src=x onerror=document.title=1>", "$data"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium"))


@pytest.fixture
def page(browser):
    context = browser.new_context(offline=True)
    page, trouble = context.new_page(), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda sent: sent.is_navigation_request() or trouble.append(sent.url))
    yield page
    context.close()
    assert not trouble


def test_drilling_down_and_searching(page):
    ld(*firmware(), "-o", "out", "--report=r.html")
    page.goto(Path("r.html").resolve().as_uri())
    path, names = page.locator("#path button"), page.locator("#list .name")
    expect(page.locator("#memories h2")).to_have_text(["FLASH", "RAM"])
    for step in ("FLASH", ".rodata", "libgfx.a", "font.o"):
        names.get_by_text(step, exact=True).click()
    expect(path).to_have_text(["All", "FLASH", ".rodata", "libgfx.a", "font.o"])
    expect(names).to_have_text(["font::glyphs"])

    path.first.click()
    areas = {}
    for name in ("font::glyphs", "pool"):
        box = page.locator("#treemap .leaf", has_text=name).bounding_box()
        areas[name] = box["width"] * box["height"]
    assert 2.5 < areas["font::glyphs"] / areas["pool"] < 4.5  # 3000 bytes to 1000, less titles.
    page.locator("#treemap .leaf", has_text="pool").click()
    expect(path).to_have_text(["All", "RAM", ".bss", "main.o"])
    expect(page.locator("#status")).to_contain_text("1,000 bytes at 0x2000")
    page.keyboard.press("Escape")
    expect(path.last).to_have_text(".bss")

    page.locator("#search").fill("COUNTER")
    expect(page.locator("#list .where")).to_have_text(
        ["FLASH \u203a .data (load image) \u203a main.o", "RAM \u203a .data \u203a main.o"]
    )
    page.locator("#search").fill("no such thing")
    expect(page.locator("#list")).to_have_text("Nothing matches.")
    page.locator(".legend button", has_text=".stack").click()
    expect(names.first).to_have_text("(reserved for stack_size)")
    page.locator("#grouping").select_option("file")
    names.get_by_text("FLASH", exact=True).click()
    expect(names.first).to_have_text("libgfx.a")


def test_names_stay_text(page):
    source = "".join(
        f'.data\n"{name}": .skip {400 - i}\n.size "{name}", {400 - i}\n'
        for i, name in enumerate(HOSTILE)
    )
    ld(compile_arm("a.s", source), "-e0", "-o", "<b>out")
    ld(compile_arm("b.s", ".data\n.skip 1"), "-e0", "-o", "old")
    command("size", "<b>out", "--html", "r.html", "--diff", "old")
    page.goto(Path("r.html").resolve().as_uri())
    page.locator("#search").fill("ram")
    expect(page.locator("#list .name")).to_have_text(HOSTILE)
    page.locator("#search").fill("</script>")
    expect(page.locator("#list .name").first).to_have_text("</script>")
    expect(page.locator("#parts td:last-child")).to_contain_text(HOSTILE)
    expect(page).to_have_title("Sizes of <b>out")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_kernels_are_drawn_by_architecture_and_template(page):
    Path("k.cubin").write_bytes(cubin())
    command("size", "k.cubin", "--html", "r.html")
    page.goto(Path("r.html").resolve().as_uri())
    for step in ("GPU kernels", "sm_90", "big"):
        page.locator("#list .name").get_by_text(step, exact=True).first.click()
    expect(page.locator("#path button")).to_have_text(["All", "GPU kernels", "sm_90", "big"])
    expect(page.locator("#list .size")).to_have_text(["256"])
    expect(page.locator("#parts h2").last).to_have_text("Kernels that spill")
