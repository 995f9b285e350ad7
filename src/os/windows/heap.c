#include "os/heap.h"

bool bks_os_heap_limit(const bks_memory *memory, uint64_t block, size_t size,
                       bks_witness *witness) {
    (void)memory, (void)block, (void)size, (void)witness;
    return false;
}
