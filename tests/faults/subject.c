/* Waits for a line beneath a JIT region that has a name, lines and a stack map. */
#include <backstair/jit.h>
#include <sys/prctl.h>

#include "roots/builder.h"
#include "support/relay.h"

static void wait_for_input(void) {
    puts("ready");
    fflush(stdout);
    getchar();
    puts("done");
}

int main(void) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    bks_jit *jit = relay_jit(0, 0);
    const bks_region region = relay_reserve(jit);
    bks_writer map = {0};
    build_table(&map, bks_address(region.code.address),
                &(built_record){.id = 7, .offset = RELAY_RETURN}, 1);
    bks_description description = relay_description("generated");
    description.lines = &(bks_line){0, "generated.toy", 3, 0};
    description.line_count = 1;
    description.stack_map = (bks_bytes){map.data, map.size, 0};
    MUST(bks_jit_commit(jit, &region, &description, 1, &error));
    relay_run((void *[]){region.code.address, (void *)wait_for_input});
    bks_writer_deinit(&map);
    bks_jit_destroy(jit);
    return 0;
}
