/* A filter for Cortex-M4. Its buffers and its stack are undefined here: the linker places them. */
enum { SAMPLES = 256, TAPS = 8 };

extern int samples[SAMPLES + TAPS], taps[TAPS], filtered[SAMPLES];
extern char __stack_high[];

__attribute__((noinline)) static int convolve(const int *window) {
    volatile int products[TAPS];
    int sum = 0;
    for (int i = 0; i < TAPS; i++) products[i] = window[i] * taps[i];
    for (int i = 0; i < TAPS; i++) sum += products[i];
    return sum;
}

__attribute__((noinline)) void halt(void) {
    for (;;) __asm__ volatile("");
}

void Reset_Handler(void) {
    for (int i = 0; i < SAMPLES; i++) filtered[i] = convolve(samples + i);
    halt();
}

__attribute__((section(".isr_vector"), used))
void *const vectors[] = {__stack_high, Reset_Handler};
