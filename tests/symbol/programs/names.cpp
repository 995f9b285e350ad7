// Waits beneath C++ functions, and two that bear the names of Rust's two manglings.
#include <cstdio>

#define KEPT __attribute__((noinline))

KEPT void legacy() asm("_ZN4demo4work17h0123456789abcdefE");
KEPT void modern() asm("_RNvNtCs1234_4demo6worker3run");

void legacy() {
    std::puts("ready");
    std::fflush(stdout);
    std::getchar();
}

void modern() { legacy(); }

namespace engine {
template <typename T> struct Box {
    __attribute__((always_inline)) void open(T) const { modern(); } // @open
};

KEPT void run(const char *) {
    struct Local {
        KEPT static void call() { Box<int>().open(1); } // @call
    };
    Local::call(); // @run
}
} // namespace engine

int main() { engine::run(""); } // @main
