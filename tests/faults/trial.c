#include "trial.h"

#include <dirent.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/faults.h"

/* One of these is there: from a sanitizer, or from faults_heap.c. */
__attribute__((weak)) size_t __sanitizer_get_current_allocated_bytes(void);
__attribute__((weak)) size_t faults_live_blocks(void);

typedef struct text {
    size_t size;
    char bytes[1 << 18];
} text;

typedef struct holdings {
    size_t heap, mapped, descriptors;
} holdings;

typedef struct outcome {
    text facts, complaints;
    holdings held;
    bool has_struck;
} outcome;

/* Both are shared with the children. */
static outcome *current, *undisturbed;

static void add_line(text *to, const char *line) {
    size_t size = strlen(line);
    TRIAL_EXPECT(to->size + size + 2 < sizeof to->bytes);
    to->size += (size_t)sprintf(to->bytes + to->size, "%s\n", line);
}

static void clear(text *lines) {
    lines->size = 0;
    add_line(lines, "");
}

void trial_fact(const char *format, ...) {
    char line[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    add_line(&current->facts, line);
}

void trial_complaint(const char *text) { add_line(&current->complaints, text); }

bool trial_ok(bks_status status, const bks_error *error) {
    if (status != BKS_OK)
        trial_complaint(error ? error->message : bks_status_name(status));
    return status == BKS_OK;
}

void trial_abandon(const char *what, int line) {
    faults_disarm();
    fprintf(stderr, "line %d: expected %s\n", line, what);
    _exit(1);
}

/* A sanitizer maps anonymous memory as it pleases. */
static size_t mapped_bytes(void) {
    FILE *maps = fopen("/proc/self/maps", "re");
    TRIAL_EXPECT(maps);
    size_t total = 0;
    for (char line[4096], *end; fgets(line, sizeof line, maps);) {
        size_t start = strtoul(line, &end, 16);
        if (strchr(line, '/') || (faults_live_blocks && !strchr(line, '[')))
            total += strtoul(end + 1, NULL, 16) - start;
    }
    fclose(maps);
    return total;
}

static holdings take_stock(void) {
    holdings held = {.mapped = mapped_bytes()};
    DIR *folder = opendir("/proc/self/fd");
    TRIAL_EXPECT(folder);
    while (readdir(folder))
        held.descriptors++;
    closedir(folder);
    held.heap =
        faults_live_blocks ? faults_live_blocks() : __sanitizer_get_current_allocated_bytes();
    return held;
}

static void run_unheard(const trial *plan) {
    static outcome unheard;
    outcome *heard = current;
    current = &unheard;
    plan->scenario();
    current = heard;
}

static bool run_child(const trial *plan, unsigned kinds, long position, bool keeps_failing) {
    enum { PATIENCE_SECONDS = 100 };
    clear(&current->facts);
    clear(&current->complaints);
    pid_t child = fork();
    if (child == 0) {
        alarm(PATIENCE_SECONDS);
        faults_arm(kinds, position, keeps_failing);
        plan->scenario();
        current->has_struck = faults_disarm();
        if (plan->has_lasting_state)
            run_unheard(plan);
        current->held = take_stock();
        _exit(0);
    }
    int status = -1;
    if (waitpid(child, &status, 0) != child || status != 0)
        printf("the run ended with wait status %#x\n", (unsigned)status);
    return status == 0;
}

static bool names_the_cause(void) {
    static const char *const causes[] = {"out of memory", "Cannot allocate memory", "no_memory",
                                         "Too many open files", "No space left"};
    for (size_t i = 0; i < sizeof causes / sizeof *causes; i++)
        if (strstr(current->complaints.bytes, causes[i]))
            return true;
    return false;
}

/* Prints the first line of `some` that `all` lacks. */
static bool is_subset(const text *some, const text *all, const char *label) {
    const char *end;
    for (const char *line = some->bytes; (end = strchr(line + 1, '\n')); line = end) {
        if (!memmem(all->bytes, all->size, line, (size_t)(end - line) + 1)) {
            printf("%s: %.*s", label, (int)(end - line), line + 1);
            return false;
        }
    }
    return true;
}

static bool is_sound(const trial *plan) {
    if (plan->may_lose_scratch)
        current->held.heap = undisturbed->held.heap;
    const holdings *held = &current->held, *usual = &undisturbed->held;
    if (memcmp(held, usual, sizeof *held) != 0) {
        printf("a leak of %zd on the heap, %zd mapped bytes and %zd descriptors\n",
               (ssize_t)(held->heap - usual->heap), (ssize_t)(held->mapped - usual->mapped),
               (ssize_t)(held->descriptors - usual->descriptors));
        return false;
    }
    return is_subset(&current->facts, &undisturbed->facts, "false") &&
           (names_the_cause() ||
            is_subset(&undisturbed->facts, &current->facts, "lost in silence"));
}

static outcome *share(void) {
    return mmap(NULL, sizeof(outcome), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

int trial_run(const trial *plan) {
    setvbuf(stdout, NULL, _IONBF, 0);
    current = share();
    undisturbed = share();
    /* libc keeps some things from their first use, such as a thread's stack. */
    if (!plan->has_lasting_state)
        run_unheard(plan);
    if (!run_child(plan, 0, 0, false))
        return 1;
    *undisturbed = *current;
    long runs = 0, complaints = 0, failures = 0;
    for (int keeps_failing = 0; keeps_failing < 2; keeps_failing++) {
        current->has_struck = true;
        for (long position = 0; current->has_struck; position++, runs++) {
            if (!run_child(plan, plan->kinds, position, keeps_failing) || !is_sound(plan)) {
                printf("FAILED at call %ld%s:%s", position, keeps_failing ? " and on" : "",
                       current->complaints.bytes);
                if (++failures == 10)
                    return 1;
            }
            complaints += names_the_cause();
        }
    }
    if (!failures)
        printf("%s%s", undisturbed->facts.bytes + 1, undisturbed->complaints.bytes + 1);
    printf("runs %ld complaints %ld\n", runs, complaints);
    return failures != 0;
}
