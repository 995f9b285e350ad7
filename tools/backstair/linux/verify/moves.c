#include "moves.h"

void moves_add(moves *self, size_t index, uint64_t from, uint64_t to) {
    size_t place = self->count++ % MOVES_KEPT;
    self->ring[place].index = index;
    self->ring[place].from = from;
    self->ring[place].to = to;
}

bool moves_explain(const moves *self, size_t index, uint64_t from, uint64_t to) {
    uint64_t value = from;
    for (size_t i = self->count < MOVES_KEPT ? 0 : self->count - MOVES_KEPT; i < self->count; i++) {
        size_t place = i % MOVES_KEPT;
        if (self->ring[place].index != index ||
            (self->ring[place].from != value && self->ring[place].from != from))
            continue;
        value = self->ring[place].to;
        if (value == to)
            return true;
    }
    return false;
}
