#include "trail.h"

extern "C" void throw_99(trail *) { throw 99; }

extern "C" int catch_int(int (*body)(trail *), trail *argument) {
    try {
        return body(argument);
    } catch (int thrown) {
        return thrown;
    }
}
