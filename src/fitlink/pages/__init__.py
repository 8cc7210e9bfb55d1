"""The size report and the picture of a placement, each as one HTML file that needs no network.

A page is fixed text plus one block of JSON, from which its script makes only text nodes. So no name
is ever markup, and the policy in its head lets no other script run. The script is these files, one
after another:

    elements        making elements, and writing numbers
    explorer        what both pages are made of: warnings, memories, and a picture, list and panel
    layout_chart    a memory's buffers by address and time
    layout          a placement: its banks, conflicts and buffers
    placement_page  the page of `fitlink place`

    names           C++ names, shortened
    size_tree       a report's items, their groups, and searching them
    treemap         the picture of those groups
    size_explorer   moving about in them, and the panel of one item
    parts           a report's further parts, such as the stack
    size_page       the page of `fitlink size` and `--report`
"""

import base64
import hashlib
from pathlib import Path
from string import Template

import msgspec

SHARED = ("elements", "explorer", "layout_chart", "layout")
PLACEMENT_PAGE = (*SHARED, "placement_page")
SIZE_PAGE = (*SHARED, "names", "size_tree", "treemap", "size_explorer", "parts", "size_page")


def render_page(scripts: tuple[str, ...], data: object) -> str:
    script = '"use strict";\n' + "\n".join(_read(f"{name}.js") for name in scripts)
    return Template(_read("page.html")).substitute(
        style=_read("page.css"),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=msgspec.json.encode(data).replace(b"<", rb"\u003c").decode(),
    )


def _read(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")
