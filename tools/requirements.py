"""Print the package's requirements and those of the extras named, without building it."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = [name for extra in sys.argv[1:] for name in project["optional-dependencies"][extra]]
print(*project["dependencies"], *extras, sep="\n")
