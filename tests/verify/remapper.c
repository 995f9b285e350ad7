/* Runs one instruction from memory that several threads keep reprotecting, or that has moved. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096, THREADS = 3, ROUNDS = 30, RETURN = 0xc3 };

static void *map_page(void) { return mmap(NULL, PAGE, 0, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

static void emit(uint8_t *page) {
    mprotect(page, PAGE, PROT_READ | PROT_WRITE);
    *page = RETURN;
    mprotect(page, PAGE, PROT_READ | PROT_EXEC);
}

static void call(void *code) { ((void (*)(void))code)(); }

static void *rewrite(void *page) {
    for (int i = 0; i < ROUNDS; i++) {
        emit(page);
        call(page);
    }
    return NULL;
}

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "move")) {
        void *page = map_page();
        emit(page);
        call(mremap(page, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, map_page()));
    } else {
        pthread_t threads[THREADS];
        for (int i = 0; i < THREADS; i++)
            pthread_create(&threads[i], NULL, rewrite, map_page());
        for (int i = 0; i < THREADS; i++)
            pthread_join(threads[i], NULL);
    }
    puts("finished");
    return 0;
}
