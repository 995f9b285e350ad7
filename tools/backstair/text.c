#include "text.h"

size_t text_decode(const char *text, uint32_t *character) {
    static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const uint8_t *bytes = (const uint8_t *)text;
    *character = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return 0;
    size_t length = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    uint32_t value = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        value = value << 6 | (bytes[i] & 0x3fU);
    }
    bool surrogate = value >= 0xd800 && value <= 0xdfff;
    *character = value;
    return value < smallest[length] || value > 0x10ffff || surrogate ? 0 : length;
}

bool text_is_control(uint32_t character) {
    return character < 0x20 || (character >= 0x7f && character < 0xa0) ||
           (character >= 0x2028 && character <= 0x202e) ||
           (character >= 0x2066 && character <= 0x2069);
}

size_t text_print(FILE *stream, const char *text) {
    size_t width = 0;
    const char *plain = text;
    while (*text) {
        uint32_t character;
        size_t length = text_decode(text, &character);
        if (length && !text_is_control(character)) {
            text += length;
            width++;
            continue;
        }
        /* The rest of a control's sequence is invalid by itself, and follows the same way. */
        if (stream) {
            fwrite(plain, 1, (size_t)(text - plain), stream);
            fprintf(stream, "\\x%02x", (unsigned char)*text);
        }
        width += 4;
        plain = ++text;
    }
    if (stream)
        fwrite(plain, 1, (size_t)(text - plain), stream);
    if (stream == stdout)
        cli_check_output();
    return width;
}
