"""Print what a checkout needs to build fitlink and to run it with the named extras."""

import sys
import tomllib
from pathlib import Path

settings = tomllib.loads(Path("pyproject.toml").read_text())
project = settings["project"]
extras = [name for extra in sys.argv[1:] for name in project["optional-dependencies"][extra]]
print(*settings["build-system"]["requires"], *project["dependencies"], *extras, sep="\n")
