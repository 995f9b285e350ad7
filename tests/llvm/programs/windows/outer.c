/* Compiled to IR for Windows: the second module. Its unwind info names a handler in another image.
 */
#include "../../wine/trail.h"

int inner(trail *t);

int outer(trail *t) {
    ENTER(t);
    int result = 0;
    __try {
        result = inner(t);
    } __finally {
        t->cleanups += __abnormal_termination();
    }
    return result + (int)zeros[0];
}
