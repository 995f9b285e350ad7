/* loader LIBRARY: prints the library's base and the addresses of its sites, and then waits. */
#include <dlfcn.h>
#include <inttypes.h>
#include <link.h>
#include <sys/prctl.h>

#include "program.h"

void f0_0(void);
void f0_0(void) {}

int main(int count, char **arguments) {
    void *library = count == 2 ? dlopen(arguments[1], RTLD_NOW) : NULL;
    struct link_map *image = NULL;
    EXPECT(library && dlinfo(library, RTLD_DI_LINKMAP, (void *)&image) == 0);
    bks_stack_map *map;
    EXPECT_OK(bks_stack_map_load(dlsym(library, "f0_0"), &map, &error));
    printf("%" PRIx64 "\n", (uint64_t)image->l_addr);
    const bks_site *site;
    for (size_t i = 0; (site = bks_stack_map_site(map, i)); i++) {
        EXPECT(bks_site_at_address(NULL, site->address, NULL) != NULL);
        printf("%" PRIx64 "\n", site->address);
    }
    (void)prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    puts("ready");
    (void)fflush(stdout);
    (void)getchar();
    bks_stack_map_destroy(map);
    return 0;
}
