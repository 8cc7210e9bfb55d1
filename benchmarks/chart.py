"""Draw the README's chart from the first table of docs/performance.md."""

import re
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
SHOWN = ["fatbin", "llvm", "llvm-shared", "debug", "python", "cxx-static", "hello", "cortex-m"]
ROW = re.compile(r"^\| `([\w-]+)` \| ([\d.]+) \| ([\d.]+) \((\S+)\)", re.MULTILINE)
LEFT, WIDTH, STEP, TOP = 100, 380, 40, 36


def bar(y, time, longest, colour, name):
    length = WIDTH * time / longest
    return (
        f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="14" fill="{colour}"/>'
        f'<text x="{LEFT + length + 6:.0f}" y="{y + 11}">{time:.0f} ms, {name}</text>'
    )


def main():
    rows = {name: rest for name, *rest in ROW.findall((DOCS / "performance.md").read_text())}
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="660" height="{TOP + STEP * len(SHOWN)}"'
        ' font-family="sans-serif" font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{LEFT}" y="20" font-weight="bold">'
        "Wall time beside the fastest other linker. Each pair has its own scale.</text>",
    ]
    for number, name in enumerate(SHOWN):
        ours, theirs, peer = float(rows[name][0]), float(rows[name][1]), rows[name][2]
        y, longest = TOP + STEP * number, max(ours, theirs)
        lines.append(f'<text x="{LEFT - 8}" y="{y + 19}" text-anchor="end">{name}</text>')
        lines.append(bar(y, ours, longest, "#1f6fd0", "fitlink"))
        lines.append(bar(y + 15, theirs, longest, "#b4b8bf", peer))
    (DOCS / "speed.svg").write_text("\n".join([*lines, "</svg>\n"]))


if __name__ == "__main__":
    main()
