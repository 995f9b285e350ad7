/* Several copies of the library in one process: this program has one, and so has each library that
 * it is given. Every copy must see the regions of all the others, whenever it was loaded. */
#include <backstair/jit.h>
#include <backstair/target.h>
#include <dlfcn.h>
#include <stdio.h>

typedef struct copy {
    void (*add_region)(void);
    int (*count_regions)(void);
} copy;

static void add_region(void) {
    static bks_jit *jit;
    bks_region region;
    if (bks_jit_create(NULL, &jit, NULL) == BKS_OK &&
        bks_jit_reserve(jit, &(bks_layout){.code_size = 1}, &region, NULL) == BKS_OK)
        (void)bks_jit_commit(jit, &region, NULL, 1, NULL);
}

static bks_status count_one(void *count, const bks_module *module) {
    bks_module found;
    *(int *)count += bks_target_find_module(bks_target_self(), module->start, &found) == BKS_OK;
    return BKS_OK;
}

static int count_regions(void) {
    int count = 0;
    (void)bks_target_each_region(bks_target_self(), count_one, &count, NULL);
    return count;
}

const copy this_copy = {add_region, count_regions};

int main(int argc, char **argv) {
    const copy *copies[4] = {&this_copy};
    for (int i = 1; i < argc && i < 4; i++) {
        copies[i] = dlsym(dlopen(argv[i], RTLD_NOW), "this_copy");
        printf("%d ", copies[i]->count_regions());
        copies[i]->add_region();
    }
    add_region();
    for (int i = 0; i < argc && i < 4; i++)
        printf("%d ", copies[i]->count_regions());
    return 0;
}
