/* stubs LIBRARY OFFSET...: steps from each offset as if a thread had stopped there. Prints how far
 * the SP rises, or "lost" if the step does not lead to the link register. */
#include <backstair/unwind.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

#include "arch/cpu.h"

int main(int argc, char **argv) {
    void *library = dlopen(argv[1], RTLD_LAZY);
    const struct link_map *map;
    if (!library || dlinfo(library, RTLD_DI_LINKMAP, (void *)&map))
        return 1;
    for (int i = 2; i < argc; i++) {
        bks_registers registers = {.known = UINT64_C(7) << BKS_ARM_LR};
        registers.value[BKS_ARM_LR] = (uintptr_t)__builtin_return_address(0);
        registers.value[BKS_ARM_SP] = (uintptr_t)&registers;
        registers.value[BKS_ARM_PC] = map->l_addr + strtoull(argv[i], NULL, 16);
        bks_cursor cursor;
        bks_cursor_init(&cursor, bks_target_self(), &registers, 0);
        if (bks_cursor_step(&cursor) == BKS_OK &&
            bks_cursor_pc(&cursor) == registers.value[BKS_ARM_LR])
            printf("%" PRIu64 "\n", bks_cursor_sp(&cursor) - (uintptr_t)&registers);
        else
            puts("lost");
    }
    return 0;
}
