    .syntax unified
    .thumb
    .section .vectors, "a"
    .word __stack_high, reset

    .text
    .global reset
    .type reset, %function
reset:
    ldr r0, =samples
    bl filter
    b reset
    .pool
    .size reset, . - reset

    .type filter, %function
filter:
    push {r4, lr}
    subs r4, #1
    it ne
    blne filter
    pop {r4, pc}
    .size filter, . - filter

    .data
    .type gain, %object
gain:
    .word 3
    .size gain, 4
