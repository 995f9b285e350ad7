/* jit_throws SCENE: C++ exceptions through JIT frames, under whichever unwinder the process has. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unwind.h>

#include "publish/linux/runtimes.h"
#include "support/random.h"
#include "support/relay.h"
#include "support/thrower.h"

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "%s\n", #condition), exit(1)))

const void *_Unwind_Find_FDE(void *pc, void *bases);

static bks_jit *jit;

static bool throws_through(void *code) {
    return catches((relay_code)code, (void *const[]){(void *)throw_now});
}

static bool is_known(void *code) {
    void *bases[3];
    return _Unwind_Find_FDE((char *)code + 2, (void *)bases) != NULL;
}

static void name_unwinders(void) {
    static const char *const kinds[] = {"list", "tree", "fde"};
    for (size_t i = 0; i < bks_find_runtimes()->count; i++)
        puts(kinds[bks_find_runtimes()->all[i].kind]);
}

/* Blocks of many sizes, so that groups come and go. */
static void churn(int rounds, bool throwing) {
    enum { SLOTS = 200 };
    bks_region regions[SLOTS] = {0};
    uint64_t seed = 2;
    while (rounds-- > 0) {
        bks_region *region = &regions[random_below(&seed, SLOTS)];
        void *code = region->code.address;
        if (code) {
            CHECK(!throwing || throws_through(code));
            MUST(bks_jit_retire(jit, region, 1, &error));
            CHECK(!is_known(code));
            region->code.address = NULL;
            continue;
        }
        size_t size = random_below(&seed, 8) ? 16 : 100000;
        MUST(bks_jit_reserve(jit, &(bks_layout){.code_size = size}, region, &error));
        memcpy(region->code.write, relay_bytes, RELAY_SIZE);
        bks_description description = relay_description(NULL);
        description.functions = &(bks_function){.size = RELAY_SIZE};
        description.function_count = 1;
        MUST(bks_jit_commit(jit, region, &description, 1, &error));
    }
}

static void churn_alone(void) { churn(4000, true); }

static atomic_bool stop;
static atomic_long thrown;

static void *keep_throwing(void *code) {
    while (!stop) {
        CHECK(throws_through(code));
        thrown++;
    }
    return NULL;
}

/* The thrower's function shares a group with those that come and go. */
static void churn_beside_throws(void) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, keep_throwing, relay_add(jit, "stays").code.address));
    while (thrown < 10000)
        churn(200, false);
    stop = true;
    pthread_join(thread, NULL);
}

/* Two JITs and a stranger's registration alternate page by page in the caller's own memory. */
static void interleave(void) {
    enum { PAGE = 4096, PAGES = 9 };
    void __register_frame(const void *), __deregister_frame(const void *);
    char *memory =
        mmap(NULL, (1 + PAGES) * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    memory += PAGE; /* UBSan reads the bytes before a function */
    for (int i = 0; i < PAGES; i++)
        memcpy(memory + i * PAGE, relay_bytes, RELAY_SIZE);
    CHECK(!mprotect(memory, PAGES * PAGE, PROT_READ | PROT_EXEC));
    struct {
        uint8_t cie[16];
        uint32_t length, cie_distance;
        void *start;
        uint64_t size, end;
    } stranger = {{12, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 1, 16}, 20, 20, memory + PAGE + 64, 16, 0};
    __register_frame(&stranger.length);
    bks_jit *other = relay_jit(0, 0);
    for (int i = 0; i < PAGES; i++) {
        bks_jit *owner = i % 2 ? jit : other;
        const bks_description description = relay_description("adopted");
        bks_region region;
        if (i == 1)
            continue;
        MUST(bks_jit_adopt(owner, memory + i * PAGE, RELAY_SIZE, &region, &error));
        MUST(bks_jit_commit(owner, &region, &description, 1, &error));
    }
    for (int i = 0; i < 2 * PAGES; i++)
        CHECK(i % PAGES == 1 || throws_through(memory + i % PAGES * PAGE));
    CHECK(is_known(stranger.start));
    bks_jit_destroy(other);
    __deregister_frame(&stranger.length);
}

static const char language_data[] = "language data";
static int personality_calls;

static _Unwind_Reason_Code personality(int version, _Unwind_Action actions,
                                       _Unwind_Exception_Class class,
                                       struct _Unwind_Exception *exception,
                                       struct _Unwind_Context *context) {
    (void)version, (void)actions, (void)class, (void)exception;
    CHECK((const void *)_Unwind_GetLanguageSpecificData(context) == language_data);
    personality_calls++;
    return _URC_CONTINUE_UNWIND;
}

static void use_personality(void) {
    const bks_frame_options options = {.size = sizeof options,
                                       .steps = relay_steps,
                                       .step_count = 3,
                                       .personality = (void (*)(void))personality,
                                       .language_data = language_data};
    bks_frame *frame;
    MUST(bks_frame_create(&options, &frame, &error));
    const bks_region region = relay_reserve(jit);
    const bks_description description = {.size = sizeof description, .frame = frame};
    MUST(bks_jit_commit(jit, &region, &description, 1, &error));
    bks_frame_destroy(frame);
    CHECK(throws_through(region.code.address));
    CHECK(personality_calls == 2); /* to search, and to clean up */
}

static void follow_chain(void) {
    /* push %rbp; mov %rsp, %rbp; sub $64, %rsp; call *(%rdi); leave; ret */
    static const char code[] = "\x55\x48\x89\xe5\x48\x83\xec\x40\xff\x17\xc9\xc3";
    const bks_region region = relay_reserve(jit);
    memcpy(region.code.write, code, RELAY_SIZE);
    const bks_description description = {.size = sizeof description,
                                         .flags = BKS_REGION_FRAME_POINTERS};
    MUST(bks_jit_commit(jit, &region, &description, 1, &error));
    CHECK(throws_through(region.code.address));
}

int main(int argc, char **argv) {
    static const relay_scene scenes[] = {
        {"unwinders", name_unwinders},       {"churn", churn_alone},
        {"concurrent", churn_beside_throws}, {"interleaved", interleave},
        {"personality", use_personality},    {"chain", follow_chain}};
    return argc ? relay_play(scenes, sizeof scenes / sizeof *scenes, argv, &jit) : 2;
}
