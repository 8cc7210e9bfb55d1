from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support import ROOT

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    """Tests of a stale library would pass or fail for code that is not in the checkout."""
    try:
        from fitlink import compiled
    except ImportError as cause:
        raise pytest.UsageError(f"{cause}: run `make build`") from None
    built = Path(compiled.__file__).stat().st_mtime
    names = compiled.POSITIONS.keys() - {compiled.SYSTEM}
    modules = (ROOT / "src" / f"{name.replace('.', '/')}.py" for name in names)
    for source in (*modules, *ROOT.glob("src/**/posix_system.py"), *ROOT.glob("src/**/*.pxd")):
        if not source.exists() or source.stat().st_mtime > built:
            changed = f"{source.relative_to(ROOT)} has changed since the library was compiled"
            raise pytest.UsageError(f"{changed}: run `make build`")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Each test starts in an empty folder."""
    monkeypatch.chdir(tmp_path)
