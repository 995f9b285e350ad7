/* Compiled to IR: C++ that needs start-up code, landing pads and COMDAT sections. */
#include <cstdio>
#include <cstdlib>

extern "C" void probe_throw();

struct Noisy {
    const char *name;
    explicit Noisy(const char *text) : name(text) { std::printf("make %s\n", name); }
    ~Noisy() { std::printf("drop %s\n", name); }
};

static Noisy second("second");
__attribute__((init_priority(200))) static Noisy first("first");

template <typename T> __attribute__((noinline)) void raise(T value) {
    const Noisy local("local");
    if (value)
        throw value;
    probe_throw();
}

int main(int argc, char **argv) {
    (void)std::atexit([] { std::puts("atexit"); });
    try {
        raise(1.5);
    } catch (double value) {
        std::printf("caught %g\n", value);
    }
    try {
        raise(0);
    } catch (int value) {
        std::printf("caught %d\n", value);
    }
    std::puts(argv[argc - 1]);
    return 17;
}
