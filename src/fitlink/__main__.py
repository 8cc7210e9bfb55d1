"""`python -m fitlink` is the `fitlink` command."""

import sys

from fitlink.cli.main import main

sys.exit(main())
