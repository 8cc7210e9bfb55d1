/* A host program with no C library, so that the demo needs no system files. */
static long call(long number, long a, long b, long c) {
    long result;
    __asm__ volatile("syscall" : "=a"(result) : "a"(number), "D"(a), "S"(b), "d"(c)
                     : "rcx", "r11", "memory");
    return result;
}

void _start(void) {
    static const char text[] = "hello from a program that fitlink linked\n";
    call(1, 1, (long)text, sizeof text - 1);
    call(60, 0, 0, 0);
}
