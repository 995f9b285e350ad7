/* The loader's string is tried first, and then the path that the kernel gives for the mapping. A
 * file counts if its headers match and it is either the mapped inode or has the mapped contents:
 * a build ID alone may be shared by different builds.
 *
 * Verdicts are remembered for each load and state of a file, so that most calls cost one stat().
 * System calls are raw, because libc's are cancellation points. */
#include "locate/own_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/atomic.h"
#include "base/map.h"
#include "locate/elf_match.h"
#include "os/linux/loader.h"
#include "os/linux/mapped_file.h"
#include "os/self.h"

enum { REMEMBERED = 1024, PATH_BYTES = 1 << 18 };

typedef struct workspace {
    bks_mapped_file mapped; /* its path is NULL if the kernel does not tell */
    uint8_t buffer[BKS_MATCH_BUFFER_SIZE];
} workspace;

typedef struct proof {
    const bks_module *module;
    bks_loaded_elf image;
    uint64_t load;   /* tells this load from all others, or is 0 */
    workspace *work; /* mapped when it is first needed */
    uint64_t file_key;
} proof;

static bks_atomic_word verdicts[REMEMBERED]; /* a key, whose lowest bit says whether it matched */
static _Atomic(const char *) found_paths[REMEMBERED]; /* by load; mere hints */

static void *map(size_t size, int protection, int flags, long file) {
    long address = syscall(SYS_mmap, NULL, size, protection, MAP_PRIVATE | flags, file, 0L);
    return address == -1 ? NULL : bks_pointer((uint64_t)address);
}

static bool begin_work(proof *p) {
    if (p->work)
        return true;
    p->work = map(sizeof *p->work, PROT_READ | PROT_WRITE, MAP_ANONYMOUS, -1);
    if (p->work)
        (void)bks_find_mapped_file(p->module->start, p->module->end, &p->work->mapped);
    return p->work != NULL;
}

static bool is_same(const proof *p, const char *path, uint64_t inode, bks_span bytes) {
    /* bks_elf_parse() formats messages. Segments are all that a match needs. */
    bks_elf file;
    if (!bks_elf_peek(bytes, &file))
        return false;
    const bks_mapped_file *mapped = &p->work->mapped;
    const char *why;
    bks_span id = {p->module->build_id, p->module->build_id_size};
    bks_match match = bks_elf_match_headers(&p->image, id, &file, &why);
    if (match == BKS_MATCH_NO)
        return false;
    /* A breakpoint changes the contents, and some file systems show a mapping another inode. */
    return (mapped->path && inode == mapped->inode) ||
           (match == BKS_MATCH_YES && path == mapped->path && !mapped->is_deleted) ||
           bks_elf_match_contents(&p->image, &file, p->work->buffer) != BKS_MATCH_NO;
}

static bks_status compare(proof *p, const char *path, const struct stat *about) {
    size_t size = (size_t)about->st_size;
    if (!size)
        return BKS_ERROR_MISMATCH;
    if (!begin_work(p))
        return BKS_ERROR_SYSTEM;
    long file = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (file < 0)
        return errno == EMFILE || errno == ENFILE || errno == ENOMEM ? BKS_ERROR_SYSTEM
                                                                     : BKS_ERROR_MISSING_FILE;
    void *data = map(size, PROT_READ, 0, file);
    (void)syscall(SYS_close, file);
    if (!data)
        return BKS_ERROR_SYSTEM;
    bool matches = is_same(p, path, about->st_ino, (bks_span){data, size});
    (void)syscall(SYS_munmap, data, size);
    return matches ? BKS_OK : BKS_ERROR_MISMATCH;
}

static bks_status judge(proof *p, const char *path) {
    struct stat about;
    if (!path || syscall(SYS_newfstatat, AT_FDCWD, path, &about, 0) != 0 || !S_ISREG(about.st_mode))
        return BKS_ERROR_MISSING_FILE;
    const uint64_t state[] = {about.st_dev, about.st_ino, (uint64_t)about.st_size,
                              (uint64_t)about.st_mtim.tv_sec, (uint64_t)about.st_mtim.tv_nsec};
    p->file_key = bks_hash_bytes(state, sizeof state);
    uint64_t key = ((p->file_key ^ p->load) | 2) & ~UINT64_C(1);
    bks_atomic_word *verdict = &verdicts[(key >> 2) % REMEMBERED];
    uint64_t known = atomic_load(verdict);
    if (p->load && (known | 1) == (key | 1))
        return known & 1 ? BKS_OK : BKS_ERROR_MISMATCH;
    bks_status status = compare(p, path, &about);
    if (status == BKS_OK || status == BKS_ERROR_MISMATCH)
        atomic_store(verdict, key | (status == BKS_OK));
    return status;
}

/* A copy that lasts for ever, or NULL if there is no more room. */
static const char *keep(const char *path) {
    static char text[PATH_BYTES];
    static bks_atomic_word used;
    static _Atomic(const char *) kept[REMEMBERED];
    size_t size = strlen(path) + 1;
    char *copy = NULL;
    for (size_t i = 0; i < REMEMBERED; i++) {
        const char *other = atomic_load(&kept[i]);
        if (other && strlen(other) + 1 == size && !memcmp(other, path, size))
            return other;
        if (other)
            continue;
        if (!copy) {
            uint64_t at = atomic_fetch_add(&used, size);
            if (!bks_fits(at, size, sizeof text))
                return NULL;
            copy = memcpy(text + at, path, size);
        }
        if (atomic_compare_exchange_strong(&kept[i], &other, copy))
            break;
    }
    return copy;
}

static bks_status find_path(proof *p, const char **path) {
    bks_status status = judge(p, *path);
    if (status == BKS_OK)
        return BKS_OK;
    _Atomic(const char *) *hint = &found_paths[p->load % REMEMBERED];
    *path = atomic_load(hint);
    if (judge(p, *path) == BKS_OK)
        return BKS_OK;
    if (!begin_work(p))
        return BKS_ERROR_SYSTEM;
    if (judge(p, p->work->mapped.path) != BKS_OK)
        return status;
    *path = keep(p->work->mapped.path);
    atomic_store(hint, *path);
    return *path ? BKS_OK : BKS_ERROR_SYSTEM;
}

bks_status bks_own_file_prove(bks_module *module, uint64_t *file_key) {
    static const bks_memory memory = {.read = bks_os_guarded_reader};
    if (module->flags & BKS_MODULE_JIT)
        return BKS_OK;
    int saved = errno;
    proof p = {.module = module};
    bks_loaded_image image;
    const char *path = NULL;
    bks_status status = BKS_ERROR_MISSING_FILE;
    if (module->start != getauxval(AT_SYSINFO_EHDR) && bks_loader_find(module->start, &image)) {
        uint64_t load[] = {0, module->start};
        if (bks_os_image_identity(module->start, &load[0]))
            p.load = bks_hash_bytes(load, sizeof load);
        p.image = image.elf;
        p.image.memory = &memory;
        path = image.name ? image.name : BKS_OWN_EXECUTABLE;
        status = find_path(&p, &path);
    }
    if (p.work)
        (void)syscall(SYS_munmap, p.work, sizeof *p.work);
    module->path = status == BKS_OK ? path : NULL;
    if (file_key)
        *file_key = status == BKS_OK ? p.file_key : 0;
    errno = saved;
    return status;
}
