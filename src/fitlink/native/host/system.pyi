# setup.py compiles posix_system.py or windows_system.py under this name.
from fitlink.native.host.posix_system import *  # noqa: F403
