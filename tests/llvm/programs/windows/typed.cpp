/* Compiled to IR for Windows, in place of outer.c: a typed throw and catch, both in JIT
 * code. The run time finds the types through the base of the image that holds the throw. */
#include "../../wine/trail.h"

extern "C" int inner(trail *t);

static void throw_77(trail *) { throw 77; }

extern "C" int outer(trail *t) {
    t->action = throw_77;
    try {
        return inner(t);
    } catch (double) {
        return -1;
    } catch (int thrown) {
        return thrown;
    }
}
