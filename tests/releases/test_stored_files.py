"""Plans and reports that users stored with a release still open whole.

Each folder has a program, its plan, and the reports that the release of that name wrote for them.
"""

import json
import shutil
from pathlib import Path

import pytest
from linking import ld
from support import command, run

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/plan.toml"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    run("arm-none-eabi-as", "-mcpu=cortex-m3", "app.s", "-o", "app.o")


def changes_since(report):
    return json.loads(command("size", "app.elf", "--diff", report, "--json").stdout)["diff"]


def test_a_plan_places_everything_where_it_did(release):
    ld("app.o", "--plan=plan.toml", "--report=new.json", "-o", "app.elf")
    old, new = (json.loads(Path(name).read_text()) for name in ("report.json", "new.json"))
    assert new["placement"] == old["placement"]
    assert new["stack"]["total"] == old["stack"]["total"] == 40


@pytest.mark.parametrize("report", ["report.json", "size.json"])
def test_a_report_shows_what_has_changed_since_and_nothing_else(release, report):
    source = Path("app.s").read_text()
    Path("app.s").write_text(source.replace(".word 3", ".word 3, 4").replace("gain, 4", "gain, 8"))
    run("arm-none-eabi-as", "-mcpu=cortex-m3", "app.s", "-o", "app.o")
    ld("app.o", "--plan=plan.toml", "-o", "app.elf")
    changes = changes_since(report)
    assert [(row["name"], row["old"], row["new"]) for row in changes["symbols"]] == [("gain", 4, 8)]
    assert [(row["old"], row["change"]) for row in changes["totals"]] == [(40, 4), (10348, 4)]
