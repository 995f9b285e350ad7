/* A JIT that knows nothing of the library: waits beneath two generated functions that keep frame
 * pointers, and prints their addresses. "loop" and "wild" put a broken list behind gdb's
 * descriptor, and "planted" makes the call as the JVM's interpreter does. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "../../support/gdb_list.h"

gdb_descriptor __jit_debug_descriptor = {.version = 1};

static uint8_t *code;

static void wait_here(void) {
    printf("ready %p %p\n", (void *)code, (void *)(code + 16));
    fflush(stdout);
    getchar();
}

int main(int count, char **arguments) {
    static gdb_entry looping = {&looping, NULL, (void *)8, 4096};
    const char *how = count > 1 ? arguments[1] : "";
    if (strcmp(how, "loop") == 0)
        __jit_debug_descriptor.first = &looping;
    if (strcmp(how, "wild") == 0)
        __jit_debug_descriptor.first = (gdb_entry *)8;
    /* push %rbp; mov %rsp, %rbp; lea 1f(%rip), %rax; push %rax; jmp inner; 1: pop %rbp; ret */
    static const uint8_t planted[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0x8d, 0x05, 3,
                                      0,    0,    0,    0x50, 0xeb, 2,    0x5d, 0xc3};
    /* push %rbp; mov %rsp, %rbp; call inner; pop %rbp; ret */
    static const uint8_t outer[] = {0x55, 0x48, 0x89, 0xe5, 0xe8, 7, 0, 0, 0, 0x5d, 0xc3};
    /* push %rbp; mov %rsp, %rbp; call *%rdi; pop %rbp; ret */
    static const uint8_t inner[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
    code = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, outer, sizeof outer);
    if (strcmp(how, "planted") == 0)
        memcpy(code, planted, sizeof planted);
    memcpy(code + 16, inner, sizeof inner);
    mprotect(code, 4096, PROT_READ | PROT_EXEC);
    ((void (*)(void (*)(void)))code)(wait_here);
    return 0;
}
