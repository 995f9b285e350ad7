#include "thrower.h"

void throw_now(void *const *) { throw 1; }

bool catches(void (*code)(void *const *), void *const *list) {
    try {
        code(list);
    } catch (int) {
        return true;
    }
    return false;
}
