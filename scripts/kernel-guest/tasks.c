/* Tasks that wait in places worth unwinding from. */
#include <errno.h>
#include <fcntl.h>
#include <linux/dm-ioctl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest.h"

enum { FILE_COUNT = 10, FILE_SIZE = 65536, SECTOR = 512, SMALLEST_PAGE = 4096 };
enum { PATIENCE = 3000, POLL_MICROSECONDS = 20000 };

/* Open, and with nothing in the page cache, so that any access waits for the disk. A task has a
 * file to itself, since it would otherwise wait for another's lock. */
static int files[FILE_COUNT];
static int own_file;

static void device_mapper(unsigned long request, uint32_t flags, uint64_t sectors) {
    struct {
        struct dm_ioctl header;
        struct dm_target_spec target;
        char parameters[32];
    } message = {{.version = {DM_VERSION_MAJOR},
                  .data_size = sizeof message,
                  .data_start = sizeof message.header,
                  .target_count = sectors != 0,
                  .flags = flags,
                  .name = "stalled"},
                 {.length = sectors, .target_type = "linear"},
                 "/dev/vda 0"};
    int control = (int)must(open("/dev/mapper/control", O_RDWR), "device mapper");
    must(ioctl(control, request, &message), "device mapper request");
    close(control);
}

/* The kernel passes over a page that something still holds, as its write does for a moment. */
static void drop_from_cache(int file) {
    void *view = mmap(NULL, FILE_SIZE, PROT_READ, MAP_SHARED, file, 0);
    unsigned char cached[FILE_SIZE / SMALLEST_PAGE] = {0};
    do {
        usleep(POLL_MICROSECONDS);
        posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
        must(mincore(view, FILE_SIZE, cached), "mincore");
    } while (memchr(cached, 1, sizeof cached));
    munmap(view, FILE_SIZE);
}

static void stall_disk(void) {
    uint64_t size = 0;
    int disk = (int)must(open("/dev/vda", O_RDONLY), "/dev/vda");
    must(ioctl(disk, BLKGETSIZE64, &size), "disk size");
    close(disk);
    device_mapper(DM_DEV_CREATE, 0, 0);
    device_mapper(DM_TABLE_LOAD, 0, size / SECTOR);
    device_mapper(DM_DEV_SUSPEND, 0, 0); /* without its flag, this resumes */
    mkdir("/xfs", 0755);
    must(mount("/dev/dm-0", "/xfs", "xfs", MS_NOATIME, NULL), "mount xfs");
    for (int i = 0; i < FILE_COUNT; i++) {
        static const char content[FILE_SIZE];
        char path[32];
        snprintf(path, sizeof path, "/xfs/%d", i);
        files[i] = (int)must(open(path, O_RDWR | O_CREAT, 0644), path);
        must(write(files[i], content, sizeof content), path);
        must(fsync(files[i]), path);
        drop_from_cache(files[i]);
    }
    device_mapper(DM_DEV_SUSPEND, DM_SUSPEND_FLAG | DM_SKIP_LOCKFS_FLAG, 0);
}

static int spawn(const char *name, void (*body)(void)) {
    int pid = (int)must(fork(), "fork");
    if (pid)
        return pid;
    prctl(PR_SET_NAME, name);
    body();
    _exit(0);
}

/* Returns once the task sleeps with `function` on its stack. */
static int block(const char *name, void (*body)(void), const char *function) {
    note("starting %s", name);
    int pid = spawn(name, body);
    char path[64];
    char text[4096];
    for (int i = 0; i < PATIENCE; i++) {
        usleep(POLL_MICROSECONDS);
        snprintf(path, sizeof path, "/proc/%d/stat", pid);
        if (!read_text(path, text, sizeof text) || strstr(text, ") R "))
            continue;
        snprintf(path, sizeof path, "/proc/%d/stack", pid);
        if (read_text(path, text, sizeof text) && strstr(text, function)) {
            note("blocked %s", name);
            return pid;
        }
    }
    fputs(text, stdout);
    errno = ETIMEDOUT;
    return (int)must(-1, name);
}

static void block_on_disk(const char *name, void (*body)(void), const char *function) {
    static int used;
    own_file = files[used++];
    block(name, body, function);
}

static void read_file(void) {
    char byte;
    must(pread(own_file, &byte, 1, 0), "read");
}

/* The rest of the block has to be read first. */
static void write_part_of_block(void) { must(pwrite(own_file, "x", 1, 1), "write"); }

static char *map_file(void) {
    char *bytes = mmap(NULL, FILE_SIZE, PROT_READ, MAP_SHARED, own_file, 0);
    must(bytes == MAP_FAILED ? -1 : 0, "mmap");
    return bytes;
}

static void fault_in_user_mode(void) { (void)*(volatile char *)map_file(); }
static void fault_in_bpf(void) { read_from_bpf(map_file()); }

static void fault_in_kernel_mode(void) {
    const char *name = map_file() + 0x1238;
    note("faulting at %p", (const void *)name);
    must(sethostname(name, 8), "sethostname");
}

/* A pipe's mutex is held while the bytes are copied. */
static int shared_pipe[2];
static void fault_in_pipe(void) { must(write(shared_pipe[1], map_file(), 1), "write pipe"); }
static void write_pipe(void) { must(write(shared_pipe[1], "x", 1), "write pipe"); }

/* The word of a priority-inheriting futex names its owner. That of a private one could not be
 * another process. */
static int futex_owner;
static void lock_futex(void) {
    must(syscall(SYS_futex, &futex_owner, FUTEX_LOCK_PI, 0, NULL), "lock futex");
}

static void ignore_fuse_requests(void) {
    static char request[1 << 17];
    int device = (int)must(open("/dev/fuse", O_RDWR), "/dev/fuse");
    snprintf(request, sizeof request, "fd=%d,rootmode=40000,user_id=0,group_id=0", device);
    mkdir("/fuse", 0755);
    must(mount("silent", "/fuse", "fuse", 0, request), "mount fuse");
    for (;;)
        must(read(device, request, sizeof request), "fuse request");
}

static void ask_fuse(void) { must(access("/fuse/file", R_OK), "access"); }
static void sleep_long(void) { sleep(1000000); }
static void stop(void) { raise(SIGSTOP); }
static void leave(void) {}

static void wait_for_semaphore(void) {
    sem_t never_posted;
    sem_init(&never_posted, 0, 0);
    sem_wait(&never_posted);
}

static void *wait_forever(void *unused) {
    pause();
    return unused;
}

void start_crowd(int count) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, (size_t)PTHREAD_STACK_MIN);
    pthread_attr_setguardsize(&small, 0);
    for (pthread_t thread; count > 0; count--) {
        errno = pthread_create(&thread, &small, wait_forever, NULL);
        must(errno ? -1 : 0, "pthread_create");
    }
}

static void have_threads(void) {
    start_crowd(3);
    sleep_long();
}

void start_disk_tasks(void) {
    stall_disk();
    block_on_disk("xfs-read", read_file, "xfs_file_read_iter");
    block("behind-reader", write_part_of_block, "xfs_ilock");
    block_on_disk("xfs-write", write_part_of_block, "submit_bio_wait");
    block("behind-writer", read_file, "xfs_ilock");
    block_on_disk("user-fault", fault_in_user_mode, "filemap_fault");
    block_on_disk("kernel-fault", fault_in_kernel_mode, "filemap_fault");
    must(pipe(shared_pipe), "pipe");
    block_on_disk("pipe-holder", fault_in_pipe, "filemap_fault");
    block("pipe-first", write_pipe, "pipe_write");
    block("pipe-second", write_pipe, "pipe_write");
}

void start_plain_tasks(void) {
    block("fuse-server", ignore_fuse_requests, "fuse_dev_do_read");
    block("fuse-client", ask_fuse, "fuse_get_req");
    block("threads", have_threads, "nanosleep");
    block("futex", wait_for_semaphore, "do_futex");
    futex_owner = block("stopped", stop, "get_signal");
    block("pi-futex", lock_futex, "futex_lock_pi");
    siginfo_t ignored;
    waitid(P_PID, (id_t)spawn("zombie", leave), &ignored, WEXITED | WNOWAIT);
}

void start_traced_tasks(void) {
    block("hooked-sleep", sleep_long, "nanosleep");
    /* An x86-64 kernel cannot unwind this one itself, but "futex" is its twin. */
    block("twice-hooked", wait_for_semaphore, "futex_wait");
    block_on_disk("hooked-read", read_file, "filemap_read");
    block_on_disk("bpf-fexit", write_part_of_block, "submit_bio_wait");
    block_on_disk("bpf-program", fault_in_bpf, "filemap_fault");
}

static volatile int *has_started;

static void spin(void) {
    cpu_set_t last;
    CPU_ZERO(&last);
    CPU_SET((size_t)sysconf(_SC_NPROCESSORS_ONLN) - 1, &last);
    must(sched_setaffinity(0, sizeof last, &last), "affinity");
    for (;;)
        *has_started = 1;
}

int start_spinner(void) {
    has_started =
        mmap(NULL, sizeof(int), PROT_WRITE | PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    must(has_started == MAP_FAILED ? -1 : 0, "mmap");
    int pid = spawn("spinner", spin);
    while (!*has_started)
        usleep(1000);
    return pid;
}
