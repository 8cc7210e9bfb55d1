# setup.py compiles posix_system.py or windows_system.py under this name.
import sys

if sys.platform == "win32":
    from fitlink.native.host.windows_system import *  # noqa: F403
else:
    from fitlink.native.host.posix_system import *  # noqa: F403
