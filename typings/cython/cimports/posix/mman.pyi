from typing import Any

MAP_FAILED: Any
MAP_POPULATE: int
MAP_PRIVATE: int
PROT_READ: int

def mmap(address: Any, size: int, protection: int, flags: int, file: int, offset: int) -> Any: ...
