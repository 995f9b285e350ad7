// Every kind of type record that clang emits for C++, and calls to inline.
namespace geometry {

enum class Unit : long long { inch = -1, light_year = 1LL << 53 };

struct Named {
    const char *volatile name;
};

struct Shape : virtual Named {
    unsigned filled : 1, layer : 5;
    static int count;
    int cells[40000];
    union Tag {
        char letter;
    } tag;
    struct Style {
        Unit unit;
    } style;
    virtual int area() const { return cells[1]; }
    virtual int area(int scale) const { return scale * area(); }
    int twice(int value) const { return value + cells[value & 7] * value; }
};

int Shape::count = 3;

struct Square : Shape {
    int side;
    int Square::*field;
    int (Shape::*method)(int) const;
};

template <typename T> inline T clamp(T value, T limit, T (*log)(T)) {
    return value > limit ? log(limit) + 1 : log(value) * 3;
}

inline int weigh(const Square &square, int (*log)(int)) {
    int weight = 0;
    for (int i = 0; i < square.side; i++)
        weight += clamp(square.twice(i), 100, log);
    return weight;
}

} // namespace geometry

const int limit = 77;

template <int N> __attribute__((noinline)) int measure(geometry::Square *square, int (*log)(int)) {
    static int calls;
    return geometry::weigh(*square, log) + geometry::clamp(++calls, N, log);
}

int total(geometry::Square *square, int (*log)(int)) {
    struct Local {
        int sum;
    } local = {measure<1>(square, log)};
    return local.sum + measure<limit>(square, log) + square->twice(geometry::Shape::count);
}
