/* A library with one frame, whose size differs from build to build. */
#ifndef FRAME_SIZE
#define FRAME_SIZE 40
#endif

void through(void (*next)(void)) {
    volatile char padding[FRAME_SIZE];
    padding[0] = 0;
    next();
    padding[1] = padding[0];
}
