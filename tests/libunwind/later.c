/* The calls that libunwind 1.8 added, whose header need not be installed. */
#define UNW_LOCAL_ONLY
#include <libunwind.h>
#include <stdio.h>

int backtrace2(void **frames, int size, unw_context_t *context, int flag) __asm__("unw_backtrace2");
int name_by_ip(unw_addr_space_t space, unw_word_t ip, char *name, size_t size, unw_word_t *offset,
               void *arg) __asm__("_ULx86_64_get_proc_name_by_ip");
int file_of(unw_cursor_t *cursor, char *name, size_t size,
            unw_word_t *offset) __asm__("_ULx86_64_get_elf_filename");
int is_plt_entry(unw_cursor_t *cursor) __asm__("_ULx86_64_is_plt_entry");
int file_by_ip(unw_addr_space_t space, unw_word_t ip, char *name, size_t size, unw_word_t *offset,
               void *arg) __asm__("_ULx86_64_get_elf_filename_by_ip");
int info_in_range(unw_word_t start, unw_word_t end, unw_word_t header, unw_word_t header_size,
                  unw_word_t arm_table, unw_word_t arm_size, unw_addr_space_t space, unw_word_t ip,
                  unw_proc_info_t *info, int need_table,
                  void *arg) __asm__("_ULx86_64_get_proc_info_in_range");
void program_path(char *path) __asm__("_Ux86_64_get_exe_image_path");

extern const char image_start[] __asm__("__ehdr_start"), text_end[] __asm__("etext"),
    table_header[] __asm__("__GNU_EH_FRAME_HDR");

int main(void) {
    unw_context_t context;
    unw_cursor_t cursor;
    unw_getcontext(&context);
    unw_init_local(&cursor, &context);
    void *frames[16];
    char name[4096] = "";
    unw_word_t offset;
    int count = backtrace2(frames, 16, &context, 0);
    for (int i = 0; i < count; i++) {
        int result = name_by_ip(unw_local_addr_space, (unw_word_t)frames[i], name, sizeof name,
                                &offset, NULL);
        if (i == 0 || i == count - 1)
            printf("%d %s\n", result, name);
    }
    int result = file_of(&cursor, name, sizeof name, &offset);
    printf("%d %s\n%d\n", result, name, is_plt_entry(&cursor));
    result =
        file_by_ip(unw_local_addr_space, (unw_word_t)frames[0], name, sizeof name, &offset, NULL);
    printf("%d %s\n", result, name);
    unw_proc_info_t info = {0};
    result = info_in_range((unw_word_t)image_start, (unw_word_t)text_end, (unw_word_t)table_header,
                           1, 0, 0, unw_local_addr_space, (unw_word_t)frames[0], &info, 0, NULL);
    program_path(name);
    printf("%d %d\n%s\n", result, info.start_ip == (unw_word_t)main, name);
    return 0;
}
