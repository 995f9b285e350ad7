/* Compiled for its DWARF, and never run: calls inlined several deep, in loops and in cold code. */
extern "C" {
void sink(int);
int source();
}

namespace shapes {
template <typename T> struct Box {
    T side;
    T area() const { return side * side + source(); }
    T volume() const;
};

template <typename T> inline T Box<T>::volume() const { return area() * side; }
} // namespace shapes

#line 500 "elsewhere/other.h"
static inline __attribute__((always_inline)) int checked(int value) {
    if (__builtin_expect(value < 0, 0))
        sink(shapes::Box<int>{value}.volume());
    return value + 1;
}
#line 30 "inlining.cpp"

int total(const int *values, int count) {
    int sum = 0;
    for (int i = 0; i < count; i++)
        sum += checked(values[i]) * shapes::Box<int>{sum}.area();
    return sum;
}

long twice(long side) {
    const auto once = [side](long extra) { return shapes::Box<long>{side + extra}.volume(); };
    return once(checked(source())) + once(2);
}
