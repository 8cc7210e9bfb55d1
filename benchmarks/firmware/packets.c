/* Framing and checking packets, with no formatted output at all. */
#include <stdint.h>
#include <string.h>

static uint32_t checksum(const uint8_t *bytes, size_t size) {
    uint32_t sum = ~0u;
    while (size--) {
        sum ^= *bytes++;
        for (int bit = 0; bit < 8; bit++) sum = sum >> 1 ^ (0xEDB88320 & -(sum & 1));
    }
    return ~sum;
}

static size_t frame(uint8_t *to, const char *text) {
    size_t size = strlen(text);
    uint32_t sum = checksum((const uint8_t *)text, size);
    memcpy(to, text, size), memcpy(to + size, &sum, 4);
    return size + 4;
}

int main(void) {
    static const char *volatile texts[] = {"ping", "temperature 21", "bye"};
    for (int i = 0; i < 3; i++) {
        uint8_t packet[32];
        size_t size = frame(packet, texts[i]);
        packet[0] ^= i == 1;
        puts(checksum(packet, size) == 0x2144DF1C ? "good" : "damaged");
    }
}
