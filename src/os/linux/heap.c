/* glibc's heaps only ever shrink from the top, and each keeps its top in a word that stays. The
 * main one ends at the break. Each other arena's first heap is aligned, begins with its size, and
 * is never unmapped (heap_info in malloc/arena.c). */
#include "os/heap.h"

#include "os/linux/loader.h"
#include "os/self.h"

extern __attribute__((weak, visibility("default"))) void *__curbrk;

typedef struct heap_head {
    uint64_t arena, previous, size;
} heap_head;

enum { PREVIOUS_IN_USE = 1, OTHER_ARENA = 4, CHUNK_ALIGNMENT = 16, HEAP_ALIGNMENT = 64 << 20 };

bool bks_os_heap_limit(const bks_memory *memory, uint64_t block, size_t size,
                       bks_witness *witness) {
    uint64_t chunk;
    if (!&__curbrk || block % CHUNK_ALIGNMENT ||
        bks_memory_read(memory, block - sizeof chunk, &chunk, sizeof chunk) != BKS_OK ||
        (chunk & ~(uint64_t)(PREVIOUS_IN_USE | OTHER_ARENA)) !=
            bks_align_up(size + sizeof chunk, CHUNK_ALIGNMENT))
        return false;
    if (!(chunk & OTHER_ARENA)) {
        witness->limit_address = bks_address((const void *)&__curbrk);
        witness->limit = block + size;
        return !bks_loader_find(block, &(bks_loaded_image){0}) &&
               witness->limit <= bks_word_at(bks_pointer(witness->limit_address));
    }
    uint64_t start = bks_align_down(block, HEAP_ALIGNMENT);
    heap_head head;
    witness->limit_address = start + offsetof(heap_head, size);
    witness->limit = block + size - start;
    return bks_memory_read(memory, start, &head, sizeof head) == BKS_OK && !head.previous &&
           head.arena - start < BKS_SMALLEST_PAGE && witness->limit <= head.size;
}
