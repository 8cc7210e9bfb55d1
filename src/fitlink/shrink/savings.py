"""What each technique saved, and what stopped one from applying."""

from __future__ import annotations

from fitlink.model.parts import Part, align_columns

MOST_SHOWN = 3  # Of a technique's obstacles, in the table that people read. The JSON has all.
COLUMNS = ("Technique", "Saved", "Stopped by")


class Savings:
    """Bytes are those of the loaded image, counted as each technique is applied."""

    def __init__(self, techniques: tuple[str, ...]) -> None:
        self.bytes = dict.fromkeys(techniques, 0)
        self.unread: list[tuple[str, int, str]] = []
        self.obstacles: dict[str, list[str]] = {name: [] for name in techniques}

    def saved(self, technique: str, count: int) -> None:
        self.bytes[technique] += count

    def stopped(self, technique: str, reason: str) -> None:
        """`reason` names what was left as it is, and why: "printf kept whole: log.c:40 ..."."""
        self.obstacles[technique].append(reason)

    def left_alone(self, section: str, size: int, reason: str) -> None:
        """No technique that edits code may touch this section."""
        self.unread.append((section, size, reason))

    def part(self) -> Part:
        total = sum(self.bytes.values())
        techniques = {
            name: {"saved": count, "obstacles": self.obstacles[name]}
            for name, count in self.bytes.items()
        }
        unread = [dict(zip(("section", "size", "reason"), row, strict=True)) for row in self.unread]
        rows = [(name, count, _some(self.obstacles[name])) for name, count in self.bytes.items()]
        return Part(
            "shrink",
            "Shrinking",
            {"saved": total, "techniques": techniques, "unread": unread},
            summary=f"--shrink saved {total} bytes.",
            columns=COLUMNS,
            rows=rows + [("code left as it is", 0, _some(self.unread_lines()))] * bool(unread),
        )

    def listing(self) -> list[str]:
        """What --print-shrink prints."""
        rows = [(name, str(count)) for name, count in self.bytes.items()]
        rows = [COLUMNS[:2], *rows, ("total", str(sum(self.bytes.values())))]
        reasons = [f"{name}: {each}" for name, found in self.obstacles.items() for each in found]
        return [*align_columns(rows, (False, True)), *reasons, *self.unread_lines()]

    def unread_lines(self) -> list[str]:
        return [f"{name} keeps its {size} bytes: {reason}" for name, size, reason in self.unread]


def _some(reasons: list[str]) -> str:
    others = len(reasons) - MOST_SHOWN
    return "; ".join(reasons[:MOST_SHOWN] + [f"and {others} more"] * (others > 0))
