"""tools/check_imports.py must find each kind of fault in a small package that has it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

TOOL = ROOT / "tools" / "check_imports.py"
CONTRACT = """
[tool.importlinter]
root_package = "fitlink"

[[tool.importlinter.contracts]]
name = "Layers"
type = "layers"
layers = ["fitlink.upper", "fitlink.lower"]
"""
UPWARDS = "fitlink.lower is not allowed to import fitlink.upper"


def check(root: Path, files: dict[str, str]) -> subprocess.CompletedProcess[str]:
    package = root / "src" / "fitlink"
    package.mkdir(parents=True)
    (root / "pyproject.toml").write_text(CONTRACT)
    for name, text in {"__init__.py": "", "upper.py": "", "lower.py": "", **files}.items():
        (package / name).write_text(text)
    return subprocess.run([sys.executable, TOOL], cwd=root, capture_output=True, text=True)


def test_a_sound_package_passes(tmp_path):
    files = {f"module{number}.py": "" for number in range(17)}
    result = check(tmp_path, {**files, "upper.pxd": "from fitlink.lower cimport Row"})
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"lower.py": "from cython.cimports.fitlink.upper import (\n    Row,\n)"}, UPWARDS),
        ({"lower.py": "from cython.cimports.fitlink import upper as rows"}, UPWARDS),
        ({"lower.pxd": "from fitlink.upper cimport Row"}, UPWARDS),
        (
            {
                "a.py": "if TYPE_CHECKING:\n    import fitlink.b",
                "b.py": "def f():\n    import fitlink.a",
            },
            "fitlink.a and fitlink.b import each other",
        ),
        ({f"module{number}.py": "" for number in range(18)}, "holds 21 modules"),
    ],
)
def test_faults_are_named(tmp_path, files, complaint):
    result = check(tmp_path, files)
    assert result.returncode == 1
    assert complaint in result.stdout


def test_no_collection_is_declared_with_c_integers():
    """Cython takes the `int` in `declare(list[int])` for C's, which cannot hold every address."""
    declared = re.compile(r"cython\.declare\(\s*\w+\[[^=]*\bint\b")
    sources = (ROOT / "src").rglob("*.py")
    lines = (line for path in sources for line in path.read_text().splitlines())
    assert not list(filter(declared.search, lines))
