"""All that depends on the host. No other folder tests the platform.

This module is the interface for plain Python, and `system.pxd` is the one for compiled code. Each
has one implementation for Linux and macOS, and one for Windows.
"""

import sys

if sys.platform == "win32":
    from fitlink.native.host.windows import *  # noqa: F403
else:
    from fitlink.native.host.posix import *  # noqa: F403
