/* CRC32C, with the processor's instruction on x86-64 and arm64, and with a table on any other processor.
 *
 * The library that the Python code uses takes only whole `bytes` objects, so a kernel cannot call it for each entry. */

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#define CRC_IS_IN_HARDWARE() __builtin_cpu_supports("sse4.2")
#define CRC_WORD(state, word) __asm__("crc32q %1, %0" : "+r"(state) : "r"(word))
#elif defined(__aarch64__) && defined(__AARCH64EL__)
#if defined(__linux__)
#include <sys/auxv.h>
#define CRC_IS_IN_HARDWARE() (getauxval(AT_HWCAP) & HWCAP_CRC32)
#else
#define CRC_IS_IN_HARDWARE() 1
#endif
#define CRC_WORD(state, word) __asm__(".arch_extension crc\n\tcrc32cx %w0, %w0, %x1" : "+r"(state) : "r"(word))
#else
#define CRC_IS_IN_HARDWARE() 0
#define CRC_WORD(state, word) (void)(word)
#endif

/* One instruction must wait for the one before it. So three streams of this size run side by side. */
#define CRC_STREAM_BYTES 256

static int crc_is_in_hardware;
static uint32_t crc_after_byte[256];
static uint32_t crc_after_zeros[4][256]; /* What each byte of a state becomes after one stream of zeros. */

static inline uint32_t crc_add_byte(uint32_t state, uint8_t byte) {
    return crc_after_byte[(state ^ byte) & 255] ^ state >> 8;
}

static inline uint32_t crc_skip_stream(uint64_t state) {
    return crc_after_zeros[0][state & 255] ^ crc_after_zeros[1][state >> 8 & 255] ^
           crc_after_zeros[2][state >> 16 & 255] ^ crc_after_zeros[3][state >> 24 & 255];
}

static inline uint64_t crc_add_word(uint64_t state, const uint8_t *at) {
    uint64_t word;
    memcpy(&word, at, 8);
    CRC_WORD(state, word);
    return state;
}

static void crc32c_prepare(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t state = byte;
        for (int bit = 0; bit < 8; bit++) state = state >> 1 ^ (state & 1 ? 0x82F63B78 : 0);
        crc_after_byte[byte] = state;
    }
    for (uint32_t cell = 0; cell < 4 * 256; cell++) {
        uint32_t state = (cell & 255) << 8 * (cell >> 8);
        for (int zeros = 0; zeros < CRC_STREAM_BYTES; zeros++) state = crc_add_byte(state, 0);
        crc_after_zeros[cell >> 8][cell & 255] = state;
    }
    crc_is_in_hardware = CRC_IS_IN_HARDWARE() != 0;
}

/* Continues a checksum over more bytes. That of no bytes is 0. */
static uint32_t crc32c_extend(uint32_t checksum, const uint8_t *at, size_t size) {
    uint64_t state = (uint32_t)~checksum;
    if (crc_is_in_hardware) {
        for (; size >= 3 * CRC_STREAM_BYTES; at += 3 * CRC_STREAM_BYTES, size -= 3 * CRC_STREAM_BYTES) {
            uint64_t second = 0, third = 0;
            for (size_t step = 0; step < CRC_STREAM_BYTES; step += 8) {
                state = crc_add_word(state, at + step);
                second = crc_add_word(second, at + CRC_STREAM_BYTES + step);
                third = crc_add_word(third, at + 2 * CRC_STREAM_BYTES + step);
            }
            state = crc_skip_stream(crc_skip_stream(state) ^ second) ^ third;
        }
        for (; size >= 8; at += 8, size -= 8) state = crc_add_word(state, at);
    }
    for (; size; at++, size--) state = crc_add_byte((uint32_t)state, *at);
    return ~(uint32_t)state;
}
