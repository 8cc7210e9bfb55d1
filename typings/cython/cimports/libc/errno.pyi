errno: int
EINTR: int
