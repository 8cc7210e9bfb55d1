/* Prints or scans each case on the standard input, under qemu-user. See stdio_builds.py. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static long system_call(long a, const void *b, long c, long number) {
#ifdef __arm__
    register long r0 __asm__("r0") = a, r1 __asm__("r1") = (long)b, r2 __asm__("r2") = c;
    __asm__ volatile("mov ip, r7; mov r7, %3; svc 0; mov r7, ip"
                     : "+r"(r0) : "r"(r1), "r"(r2), "r"(number) : "ip", "memory");
#else
    register long r0 __asm__("a0") = a, r1 __asm__("a1") = (long)b, r2 __asm__("a2") = c;
    register long r3 __asm__("a3") = number;
    __asm__ volatile(".word 0x00068893 /* mv a7, a3 */; mv t0, a3; ecall"
                     : "+r"(r0) : "r"(r1), "r"(r2), "r"(r3) : "t0", "memory");
#endif
    return r0;
}
#ifdef __arm__
enum { READ = 3, WRITE = 4, EXIT = 1 };
#else
enum { READ = 63, WRITE = 64, EXIT = 93 };
#endif

static char output[1 << 24], *out = output;
static const char *in;
static int put(char letter, FILE *file) { return (unsigned char)(*out++ = letter); }
static void put_bytes(const void *data, int size) { memcpy(out, data, size), out += size; }

#ifdef __PICOLIBC__
static int get(FILE *file) { return *in ? (unsigned char)*in++ : _FDEV_EOF; }
static FILE console = FDEV_SETUP_STREAM(put, get, NULL, _FDEV_SETUP_RW);
FILE *const stdin = &console, *const stdout = &console, *const stderr = &console;
void _set_tls(void *);
#else
int _write(int file, const char *data, int size) { return put_bytes(data, size), size; }
int _read(int file, char *data, int size) { return *in ? (*data = *in++, 1) : 0; }
void *_sbrk(int size) {
    static char heap[1 << 20] __attribute__((aligned(8))), *top = heap;
    return (top += size) - size;
}
#endif

/* Each build calls one way in, so that one engine is tested at a time. */
static int print(const char *format, int turn, ...) {
    va_list arguments;
    va_start(arguments, turn);
#if TO_STRING
    static const int sizes[] = {700, 700, 700, 5, 1, 0};
    char text[700];
    int size = sizes[turn % 6];
    memset(text, '~', sizeof text);
    int result = PRINT(size ? text : NULL, size, format, arguments);
    put_bytes(text, result > 0 && result < 690 ? result + 3 : 8);
#else
    int result = PRINT(stdout, format, arguments);
    fflush(stdout);
#endif
    va_end(arguments);
    return result;
}

static int scan(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
#if TO_STRING
    int result = SCAN(in, format, arguments);
#else
    int result = SCAN(stdin, format, arguments);
    for (int letter; (letter = getc(stdin)) != EOF;) put(letter, 0);
    clearerr(stdin);
#endif
    va_end(arguments);
    return result;
}

static struct Case {
    union { long long wide; int word; double real; };
    int stars[2], star_count, kind;
    char format[32], text[40];
} cases[1 << 16];

#ifdef _NANO_FORMATTED_IO
#define NO_TEXT "" /* It does not look for a null pointer. */
#else
#define NO_TEXT NULL
#endif
#define PRINT_WITH(value)                                                      \
    (c->star_count == 0   ? print(c->format, turn, value, 77)                  \
     : c->star_count == 1 ? print(c->format, turn, c->stars[0], value, 77)     \
                          : print(c->format, turn, c->stars[0], c->stars[1], value, 77))

void run(void) {
#ifdef __PICOLIBC__
    static long long thread_data[64];
    _set_tls(thread_data + 8);
#endif
    long size = 0, count;
    while ((count = system_call(0, (char *)cases + size, sizeof cases - size, READ)) > 0) size += count;
    for (int turn = 0; turn < size / sizeof *cases; turn++) {
        struct Case *c = cases + turn;
        long long targets[2][8];
        int result;
        if (c->kind == 'n') {
            memset(targets, 0x55, sizeof targets), in = c->text;
            result = scan(c->format, targets[0], targets[1]);
            put_bytes(targets, sizeof targets);
        } else {
            result = c->kind == 'w'   ? PRINT_WITH(c->word)
                     : c->kind == 'l' ? PRINT_WITH(c->wide)
                     : c->kind == 'f' ? PRINT_WITH(c->real)
                                      : PRINT_WITH(c->word ? c->text : NO_TEXT);
        }
        put_bytes(&result, sizeof result), put_bytes("<end of a case>", 15);
    }
    for (char *sent = output; sent < out;) sent += system_call(1, sent, out - sent, WRITE);
    system_call(0, 0, 0, EXIT);
}

#ifdef __riscv
__asm__(".globl _start; _start: .option push; .option norelax; la gp, __global_pointer$\n"
        ".option pop; tail run");
#else
void _start(void) { run(); }
#endif
