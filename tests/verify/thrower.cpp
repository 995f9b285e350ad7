// Exceptions through frames with destructors, for the oracle to step through.
#include <cstdio>

static volatile int destroyed;

struct Guard {
    ~Guard() { destroyed = destroyed + 1; }
};

__attribute__((noinline)) static void dive(int depth) {
    Guard guard;
    if (depth == 0)
        throw 7;
    dive(depth - 1);
}

int main() {
    for (int round = 0; round < 2; round++) {
        try {
            dive(2);
        } catch (int) {
            std::puts(destroyed == 6 ? "finished" : "caught");
        }
    }
}
