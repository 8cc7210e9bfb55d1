"""The page of a placement, by itself and as a part of a link's report."""

import random
import re
from pathlib import Path

import pytest
from linking import ld, write
from playwright.sync_api import expect
from reports.programs import compile_arm
from support import shared

import fitlink
from pages.browsing import HOSTILE, box, click_row, facts, find, is_whole, visit

LONG_NAME = "activations_" * 8
CONFLICTS = """
[memory.flash]
origin = 0
size = "4K"
holds = ["code"]
[memory.ram]
origin = 0x20000000
size = "4K"
banks = 4
[buffer]
a = { size = 16, address = 0x20000000, apart_from = ["b", "c"] }
b = { size = 16, address = 0x20000100 }
c = { size = 1200, address = 0x20000800, apart_from = ["d"] }
d = { size = 16, address = 0x20000f00 }
"""


def memory(name="tile", banks=4):
    return f"[memory.{name}]\norigin = 0x70000\nsize = '64K'\nbanks = {banks}\n"


def show(page, path):
    placed = fitlink.place(path)
    Path("r.html").write_text(placed.to_html(), "utf-8")
    visit(page)
    return placed


def middle(locator):
    bounds = locator.bounding_box()
    return bounds["y"] + bounds["height"] / 2


def band_of(page, name):
    """The label of the bank that a buffer is drawn in."""
    y = middle(box(page, name))
    bands = page.locator(".band").evaluate_all(
        "bands => bands.map(band => [band.textContent, band.getBoundingClientRect()])"
    )
    return [label for label, bounds in bands if bounds["top"] <= y < bounds["bottom"]]


def test_small_buffers_and_long_names_can_be_read(page):
    sizes = {LONG_NAME: 30000, "weights": 30000, "flag": 4, "table": 64}
    buffers = "".join(f"{name}.size = {size}\n" for name, size in sizes.items())
    placed = show(page, write("plan.toml", f"{memory()}[buffer]\n{buffers}"))
    for name, size in sizes.items():
        drawn = box(page, name)
        expect(drawn).to_have_text(f"{name}{size:,} B at {placed.addresses[name]:#010x}")
        assert is_whole(drawn)
        drawn.click()
        assert (facts(page)["name"], facts(page)["Size"]) == (name, f"{size:,} bytes")


@pytest.mark.parametrize("is_link", [False, True])
def test_conflicts_say_who_and_where(page, is_link):
    plan = write("plan.toml", CONFLICTS)
    if is_link:
        ld(compile_arm("a.c", "void _start(void) {}"), f"--plan={plan}", "--report=r.html")
        visit(page)
    else:
        show(page, plan)
    expect(page.locator("#warnings")).to_contain_text("2 bank conflicts")
    page.locator("#warnings button").click()
    lines = page.locator(".conflicts li")
    expect(lines).to_have_text(["1a and b share bank 0 of ram", "2c and d share bank 3 of ram"])
    expect(page.locator(".chart .box .badge")).to_have_count(4)
    for name, number in zip("abcd", "1122", strict=True):
        expect(box(page, name).locator(".badge")).to_have_text(number)
    lines.last.get_by_role("button", name="d").click()
    expect(page.locator("#buffers .panel h2")).to_have_text("d")
    expect(page.locator(".bank").last).to_have_text("bank 3192 of 1,024 B")


def write_network():
    """Like a network's tensors: a thousand, from bytes to megabytes."""
    chance = random.Random(1)
    starts = [chance.randrange(1000) for _ in range(1000)]
    rows = [
        f"{i},{t},{t + chance.randint(1, 9)},{4 << chance.randrange(22)}"
        for i, t in enumerate(starts)
    ]
    return write("network.csv", "\n".join(["id,lower,upper,size", *rows]))


@pytest.mark.parametrize("source", [write_network, lambda: shared("placement/cases/resnet50.csv")])
def test_the_peak_and_any_buffer_of_a_network(page, source):
    placed = show(page, source())
    items = placed.problem.items

    def live_at(time):
        return [item for item in items if item.live[0] <= time < item.live[1]]

    times = sorted({item.live[0] for item in items})
    peak = max(times, key=lambda time: sum(item.size for item in live_at(time)))
    live = sorted(live_at(peak), key=lambda item: -item.size)
    heights = page.locator(".box").evaluate_all("boxes => boxes.map(box => box.offsetHeight)")
    assert len(heights) == len(items) and min(heights) >= 3
    page.get_by_role("button", name=f"Peak: time {peak:,}").click()
    expect(page.locator(".list h3")).to_have_text(
        f"Live at time {peak:,}: {len(live):,} buffers, {sum(each.size for each in live):,} bytes"
    )
    expect(page.locator(".row .size").first).to_have_text(f"{live[0].size:,} B")

    smallest = min(items, key=lambda item: item.size)
    find(page, smallest.name)
    assert facts(page)["Address"].startswith(f"{placed.addresses[smallest.name]:#010x}")
    expect(box(page, smallest.name)).to_be_in_viewport()


def test_zooming_by_pointer_and_by_keyboard(page):
    show(page, write("in.csv", "id,lower,upper,size,offset\na,0,50,4096,0\nb,50,100,4096,4096"))
    names, plot = page.locator(".box span"), page.locator(".plot").bounding_box()
    page.mouse.move(plot["x"] + 5, plot["y"] + 5)
    page.mouse.down()
    page.mouse.move(plot["x"] + plot["width"] / 3, plot["y"] + plot["height"] / 3)
    page.mouse.up()
    expect(names).to_have_text(["a"])
    for key in ("ArrowRight", "ArrowDown") * 9:
        page.keyboard.press(key)
    expect(names).to_have_text(["b"])
    page.keyboard.type("--")
    expect(names).to_have_text(["a", "b"])
    page.get_by_label("Live at time").fill("50")
    expect(page.locator(".row .name")).to_have_text(["b"])
    page.keyboard.press("Tab")
    page.keyboard.type("/a\n")
    assert facts(page)["Live"] == "from time 0 until just before 50"


def test_a_buffer_at_the_top_uses_only_its_bytes(page):
    placed = show(page, write("plan.toml", memory() + "[buffer.top]\nsize = 16\naddress = 0x7fff0"))
    expect(page.locator(".figure")).to_have_text("16 of 65,536 bytes · <0.1%")
    expect(page.locator(".bank .soft")).to_have_text(["0 of 16,384 B"] * 3 + ["16 of 16,384 B"])
    page.locator(".bank").last.click()
    assert facts(page)["Holds 1 buffer"] == "top"
    assert "peak 65536 of 65536 bytes, 16 of them in use" in placed.to_table()


@pytest.mark.parametrize(("banks", "label"), [(64, "bank 33"), (1024, "banks 512\u2013575")])
def test_a_buffer_is_drawn_in_its_bank(page, banks, label):
    show(page, write("plan.toml", memory(banks=banks) + "[buffer.x]\nsize = 16\naddress = 0x78400"))
    if banks > 64:
        expect(page.locator(".band", has_text=label)).to_be_visible()
        click_row(page, "x")
    bank = 33 * banks // 64
    expect(box(page, "x")).to_be_in_viewport()
    assert band_of(page, "x") == [f"bank {bank}"]
    box(page, "x").click()
    assert facts(page)["In"] == f"tile, bank {bank}"
    expect(page.locator(".bank > :first-child")).to_have_text(
        [f"banks 0\u2013{bank - 1}", f"bank {bank}", f"banks {bank + 1}\u2013{banks - 1}"]
    )


def test_several_tiles(page):
    plan = "".join(
        f"[memory.tile{row}]\npreset = 'aie2'\ntile = [0, {row}]\n"
        f"[buffer.in{row}]\nsize = {row * 1000}\nmemory = 'tile{row}'\n"
        for row in (2, 3, 4)
    )
    show(page, write("plan.toml", plan))
    figures = [re.compile(f"^{row},000 of 65,536 bytes") for row in (2, 3, 4)]
    expect(page.locator(".figure")).to_contain_text(figures)
    page.get_by_label("Memory").select_option(label="tile3")
    expect(page.locator(".box span")).to_have_text(["in3"])
    find(page, "in4")
    expect(page.locator(".box span")).to_have_text(["in4"])
    assert facts(page)["In"].startswith("tile4, bank ")


def test_names_stay_text(page):
    rows = "".join(f"{name},0,1,{400 - i},{400 * i}\n" for i, name in enumerate(HOSTILE))
    show(page, write("<b>.csv", "id,lower,upper,size,offset\n" + rows))
    expect(page.locator(".box span")).to_have_text(HOSTILE)
    find(page, HOSTILE[2])
    assert facts(page)["name"] == HOSTILE[2]
    expect(page).to_have_title("Layout of <b>.csv")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
