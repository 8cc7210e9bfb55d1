import sys
from pathlib import Path

from support import ENVIRONMENT, ROOT, run


def test_the_demo(tmp_path):
    setting = {**ENVIRONMENT, "ZIG_GLOBAL_CACHE_DIR": str(tmp_path / "cache")}
    shown = run(sys.executable, ROOT / "examples/demo/demo.py", "out", env=setting).stdout
    assert "hello from a program that fitlink linked" in shown
    assert "the output is right" in shown
    assert "convolve" in Path("out/report.html").read_text()
