#include "base/arithmetic.h"
#include "os/self.h"

uint64_t bks_os_context_slot(const void *context, unsigned slot) {
    const bks_cpu *cpu = &BKS_HOST_CPU;
    unsigned count = cpu->general_count + cpu->context_vectors;
    return slot < count ? bks_address(context) + cpu->context_offsets[slot] : 0;
}
