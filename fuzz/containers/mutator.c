/* A container is full of offsets and padding. Most of libFuzzer's own changes move every later byte
 * or hit a zero that nothing reads, so this aims them at a few bytes that are in use, in place. */
#include <string.h>

#include "base/arithmetic.h"
#include "base/compiler.h"
#include "support/random.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

enum { WINDOW = 32, TRIES = 64 };

static size_t place_in_use(const uint8_t *data, size_t size, uint64_t *state) {
    size_t at = 0;
    for (int i = 0; i < TRIES && (!i || !data[at]); i++)
        at = random_below(state, size);
    /* A field that is zero lies beside one that is not. */
    at += random_below(state, 2) ? 0 : random_below(state, WINDOW) - WINDOW / 2;
    return bks_min(at, size - WINDOW);
}

static void change_field(uint8_t *data, size_t size, uint64_t *state) {
    size_t width = (size_t)2 << random_below(state, 3);
    uint8_t *field = data + bks_align_down(place_in_use(data, size, state), width);
    uint64_t old = 0;
    uint64_t other = 0;
    memcpy(&old, field, width);
    memcpy(&other, data + bks_align_down(place_in_use(data, size, state), width), width);
    uint64_t power = BKS_BIT(random_below(state, 8 * width));
    const uint64_t values[] = {0,           power,       power - 1, 0 - power,
                               old + power, old - power, size,      other};
    memcpy(field, &values[random_below(state, BKS_COUNT(values))], width);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    enum { CHOICES = 16, FIELD_CHOICES = 7 };
    uint64_t state = seed + UINT64_C(1);
    uint64_t choice = random_below(&state, CHOICES);
    if (size < WINDOW || size > capacity || !choice)
        return LLVMFuzzerMutate(data, size, capacity);
    if (choice <= FIELD_CHOICES)
        change_field(data, size, &state);
    else
        (void)LLVMFuzzerMutate(data + place_in_use(data, size, &state), WINDOW, WINDOW);
    return size;
}
