// Times contenders in turn, and keeps each one's best round.
#ifndef BKS_BENCH_STACKMAP_ROUNDS_H
#define BKS_BENCH_STACKMAP_ROUNDS_H

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <limits>
#include <vector>

inline void require(bool holds, const char *what) {
    if (holds)
        return;
    (void)std::fprintf(stderr, "%s\n", what);
    std::_Exit(1);
}

// In nanoseconds for each of the `items` that a call handles.
inline std::vector<double> best_of(int rounds, size_t items,
                                   const std::vector<std::function<void()>> &contenders) {
    std::vector<double> best(contenders.size(), std::numeric_limits<double>::max());
    for (int round = 0; round < rounds; round++) {
        for (size_t i = 0; i < contenders.size(); i++) {
            auto start = std::chrono::steady_clock::now();
            contenders[i]();
            std::chrono::duration<double, std::nano> took =
                std::chrono::steady_clock::now() - start;
            best[i] = std::min(best[i], took.count() / static_cast<double>(items));
        }
    }
    return best;
}

#endif
