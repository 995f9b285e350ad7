// A part of crossing_scenes.c, for Microsoft's ABI: it waits within a catch block.
void *type_info_table __asm__("??_7type_info@@6B@");

extern "C" __attribute__((noinline)) void toss(int value) { throw value; }

extern "C" int catch_and(int (*action)()) {
    try {
        toss(1);
    } catch (int value) {
        return action() + value;
    }
    return 0;
}
