#include "profile/linux/proc.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#include "arch/cpu.h"
#include "image/maps.h"

enum { LONGEST_PATH = 96, LONGEST_LINE = 256 };

uint64_t proc_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static const char *path_of(char path[LONGEST_PATH], uint32_t pid, uint32_t tid, const char *name) {
    (void)snprintf(path, LONGEST_PATH, "/proc/%" PRIu32 "/task/%" PRIu32 "/%s", pid, tid, name);
    return path;
}

static FILE *open_text(uint32_t pid, uint32_t tid, const char *name) {
    char path[LONGEST_PATH];
    return fopen(path_of(path, pid, tid, name), "re");
}

static void read_start(uint32_t pid, uint32_t tid, const char *name, char text[LONGEST_LINE]) {
    char path[LONGEST_PATH];
    int file = open(path_of(path, pid, tid, name), O_RDONLY | O_CLOEXEC);
    ssize_t size = file < 0 ? 0 : read(file, text, LONGEST_LINE - 1);
    text[size < 0 ? 0 : size] = 0;
    if (file >= 0)
        close(file);
}

static void add_id(bks_writer *ids, const char *digits) {
    uint32_t id = (uint32_t)strtoul(digits, NULL, 10);
    if (id)
        *(uint32_t *)cli_append(ids, sizeof id) = id;
}

void proc_list_threads(uint32_t pid, bks_writer *ids) {
    char path[LONGEST_PATH];
    (void)snprintf(path, sizeof path, "/proc/%" PRIu32 "/task", pid);
    DIR *folder = opendir(path);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        add_id(ids, entry->d_name);
    closedir(folder);
}

void proc_list_children(uint32_t pid, bks_writer *ids) {
    bks_writer threads = {0};
    proc_list_threads(pid, &threads);
    BKS_FOR_EACH (uint32_t, tid, threads) {
        char digits[16];
        FILE *file = open_text(pid, *tid, "children");
        while (file && fscanf(file, "%15s", digits) == 1)
            add_id(ids, digits);
        if (file)
            (void)fclose(file);
    }
    bks_writer_deinit(&threads);
}

uint32_t proc_status_number(uint32_t pid, const char *label) {
    char line[LONGEST_LINE];
    uint32_t number = 0;
    FILE *file = open_text(pid, pid, "status");
    while (file && !number && fgets(line, sizeof line, file))
        if (!strncmp(line, label, strlen(label)) && strchr(line, '\t'))
            number = (uint32_t)strtoul(strrchr(line, '\t'), NULL, 10);
    if (file)
        (void)fclose(file);
    return number;
}

/* "ID (NAME) STATE ...", where the name may hold anything. */
char proc_state(uint32_t pid, uint32_t tid, char name[16]) {
    char text[LONGEST_LINE];
    read_start(pid, tid, "stat", text);
    const char *left = strchr(text, '('), *right = strrchr(text, ')');
    if (!left || !right || !right[1])
        return 'X';
    (void)snprintf(name, 16, "%.*s", (int)(right - left - 1), left + 1);
    return right[2];
}

uint64_t proc_cpu_time(uint64_t pid, uint64_t tid) {
    char text[LONGEST_LINE];
    read_start((uint32_t)pid, (uint32_t)tid, "schedstat", text);
    return strtoull(text, NULL, 10);
}

/* 0 if there is none. */
static uint32_t find_thread(uint32_t pid, const char *states) {
    char name[16];
    if (strchr(states, proc_state(pid, pid, name)))
        return pid;
    bks_writer threads = {0};
    uint32_t found = 0;
    proc_list_threads(pid, &threads);
    BKS_FOR_EACH (uint32_t, tid, threads)
        if (!found && strchr(states, proc_state(pid, *tid, name)))
            found = *tid;
    bks_writer_deinit(&threads);
    return found;
}

bool proc_has_thread_in(uint32_t pid, const char *states) { return find_thread(pid, states) != 0; }

/* The first thread may have exited, and its files are then empty. */
static uint32_t living_thread(uint32_t pid) { return find_thread(pid, PROC_LIVING); }

int proc_open_memory(uint32_t pid) {
    char path[LONGEST_PATH];
    uint32_t tid = living_thread(pid);
    int file = open(path_of(path, pid, tid, "mem"), O_RDONLY | O_CLOEXEC);
    /* The files of a thread that is exiting pass to root. */
    if (file < 0 && errno == EACCES) {
        char text[LONGEST_LINE];
        read_start(pid, tid, "statm", text);
        errno = strtoull(text, NULL, 10) ? EACCES : ESRCH;
    }
    return file;
}

void proc_queue_mappings(uint32_t pid, uint64_t time, queue *q) {
    FILE *file = open_text(pid, living_thread(pid), "maps");
    char *text = NULL;
    size_t capacity = 0;
    bks_writer all = {0};
    if (file && getdelim(&text, &capacity, 0, file) > 0)
        bks_parse_maps(text, &all);
    (void)cli_allocated(all.failed ? NULL : &all);
    BKS_FOR_EACH (bks_mapping, mapping, all)
        if (mapping->flags & BKS_MAPPING_CODE)
            queue_add(
                q,
                &(event){
                    .kind = EVENT_MAP, .pid = pid, .tid = pid, .time = time, .mapping = *mapping});
    bks_writer_deinit(&all);
    free(text);
    if (file)
        (void)fclose(file);
}

void proc_queue_thread(uint32_t pid, uint32_t tid, uint64_t time, queue *q) {
    char name[16] = "";
    char state = proc_state(pid, tid, name);
    event e = {.kind = EVENT_NAME, .pid = pid, .tid = tid, .time = time, .mapping.path = name};
    if (!strchr(PROC_LIVING, state))
        return;
    queue_add(q, &e);
    e.kind = EVENT_SWITCH_OUT;
    if (state != 'R')
        queue_add(q, &e);
}

/* The line ends in the SP and the PC, unless it is "running". */
static bool read_resting_place(uint32_t pid, uint32_t tid, const bks_cpu *cpu, bks_registers *to) {
    char text[LONGEST_LINE];
    read_start(pid, tid, "syscall", text);
    const unsigned numbers[] = {cpu->pc, cpu->sp};
    for (size_t i = 0; i < BKS_COUNT(numbers); i++) {
        char *last = strrchr(text, ' ');
        if (!last)
            return false;
        to->value[numbers[i]] = strtoull(last, NULL, 16);
        to->known |= BKS_BIT(numbers[i]);
        *last = 0;
    }
    return to->value[cpu->sp] - 1 < INT64_MAX;
}

void proc_queue_wait(uint32_t pid, uint32_t tid, uint32_t stack_size, queue *q) {
    const bks_cpu *cpu = bks_cpu_for(bks_target_arch(bks_target_self()), false);
    char path[LONGEST_PATH];
    event e = {.kind = EVENT_WAIT, .pid = pid, .tid = tid, .since = proc_now(), .mapping.path = ""};
    if (!read_resting_place(pid, tid, cpu, &e.registers))
        return;
    int memory = open(path_of(path, pid, tid, "mem"), O_RDONLY | O_CLOEXEC);
    if (memory < 0)
        return;
    uint8_t *copy = cli_resize(NULL, stack_size, 1);
    ssize_t size = pread(memory, copy, stack_size, (off_t)e.registers.value[cpu->sp]);
    close(memory);
    e.stack = (bks_span){copy, size < 0 ? 0 : (size_t)size};
    e.time = proc_now();
    queue_add(q, &e);
    free(copy);
}
