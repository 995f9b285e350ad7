/* Registers generated code with _U_dyn_register(), and walks through it. */
#define UNW_LOCAL_ONLY
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "client.h"

typedef struct __attribute__((packed)) fde {
    uint32_t length, cie_distance;
    int32_t start;
    uint32_t size;
    uint8_t program[8];
} fde;

/* The first FDE belongs to other code, and the table leaves it out. */
typedef struct generated {
    uint8_t other_code[16];
    uint8_t code[16];
    uint8_t cie[24];
    fde fdes[2];
    int32_t table[2];
} generated;

static generated *made;
static unw_dyn_info_t info;

static void generate(void) {
    /* sub $24, %rsp; call *%rdi; add $24, %rsp; ret */
    static const uint8_t code[] = {0x48, 0x83, 0xec, 24, 0xff, 0xd7, 0x48, 0x83, 0xc4, 24, 0xc3};
    /* "zR" with PC-relative addresses; the CFA is rsp + 8, and the return address is below it. */
    static const uint8_t cie[] = {20, 0, 0,    0,  0, 0,    0,    0, 1, 'z',  'R',
                                  0,  1, 0x78, 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1};
    made = mmap(NULL, sizeof *made, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(made != MAP_FAILED);
    memcpy(made->code, code, sizeof code);
    memcpy(made->cie, cie, sizeof cie);
    for (size_t i = 0; i < 2; i++) {
        size_t at = offsetof(generated, fdes) + i * sizeof(fde);
        made->fdes[i] = (fde){sizeof(fde) - 4,
                              at + offsetof(fde, cie_distance) - offsetof(generated, cie),
                              (int32_t)(i * offsetof(generated, code) - at - offsetof(fde, start)),
                              sizeof code,
                              {0, 0x44, 0x0e, 32, 0x46, 0x0e, 8}};
    }
    info = (unw_dyn_info_t){
        .start_ip = (uintptr_t)made->code,
        .end_ip = (uintptr_t)made->code + sizeof code,
        .format = UNW_INFO_FORMAT_REMOTE_TABLE,
        .u.rti = {(uintptr_t)"generated", (uintptr_t)made, 1, (uintptr_t)made->table}};
    made->table[0] = offsetof(generated, code);
    made->table[1] = offsetof(generated, fdes[1]);
}

/* Prints whether the generated frame has a procedure, and then its name and its caller's. */
FRAME static void look(void) {
    START_HERE(cursor);
    CHECK(unw_step(&cursor) > 0);
    unw_proc_info_t procedure;
    CHECK(unw_get_proc_info(&cursor, &procedure) == 0);
    int is_described = procedure.start_ip == info.start_ip && procedure.end_ip == info.end_ip;
    char names[2][32] = {"?", "?"};
    unw_word_t offset;
    if (unw_get_proc_name(&cursor, names[0], sizeof *names, &offset))
        strcpy(names[0], "?");
    if (is_described && unw_step(&cursor) > 0)
        CHECK(unw_get_proc_name(&cursor, names[1], sizeof *names, &offset) == 0);
    printf("%d %s %s\n", is_described, names[0], names[1]);
}

FRAME static void enter(void (*callee)(void)) {
    CHECK(mprotect(made, sizeof *made, PROT_READ | PROT_EXEC) == 0);
    ((void (*)(void (*)(void)))info.start_ip)(callee);
}

static void register_and_cancel(void) {
    enter(look);
    _U_dyn_register(&info);
    enter(look);
    _U_dyn_cancel(&info);
    enter(look);
}

static void table(void) {
    info.format = UNW_INFO_FORMAT_TABLE;
    register_and_cancel();
}

static void ip_offset(void) {
    info.format = UNW_INFO_FORMAT_IP_OFFSET;
    made->table[0] = 0;
    register_and_cancel();
}

/* Without a table, only a frame pointer leads on: push %rbp; mov %rsp, %rbp; call *%rdi; leave; ret
 */
static void use_frame_pointer(void) {
    static const uint8_t code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0xc9, 0xc3};
    memcpy(made->code, code, sizeof code);
}

static void operations(void) {
    use_frame_pointer();
    info.format = UNW_INFO_FORMAT_DYNAMIC;
    info.u.pi = (unw_dyn_proc_info_t){.name_ptr = info.u.rti.name_ptr};
    register_and_cancel();
}

static void unreadable(void) {
    use_frame_pointer();
    info.u.rti.table_data = 4096;
    register_and_cancel();
}

FRAME static void wait_for_test(void) {
    CHECK(puts("ready") >= 0 && fflush(stdout) == 0);
    CHECK(getchar() == EOF);
}

static void park(void) {
    (void)prctl(PR_SET_PTRACER, getppid()); /* Yama would refuse the test's other child */
    _U_dyn_register(&info);
    enter(wait_for_test);
}

int main(int argc, char **argv) {
    static const scene scenes[] = {{"remote_table", register_and_cancel},
                                   {"table", table},
                                   {"ip_offset", ip_offset},
                                   {"operations", operations},
                                   {"unreadable", unreadable},
                                   {"park", park},
                                   {0}};
    generate();
    run_scene(scenes, argc, argv);
    return 0;
}
