PyBUF_READ: int
