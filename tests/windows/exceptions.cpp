// Throws or long-jumps through generated frames: exceptions.exe throw|longjmp WAY.
// It does without the C++ library, of which Wine's SDK has no headers.
#include <setjmp.h>

#include "windows/assembler.h"
#include "windows/check.h"

extern "C" {
#include "publish/windows/function_table.h"
}

namespace {

caller_function outer, inner;
jmp_buf landing;
int unwound_frames;

// Windows calls this for each generated frame that it searches or unwinds.
EXCEPTION_DISPOSITION personality(EXCEPTION_RECORD *record, void *, CONTEXT *,
                                  DISPATCHER_CONTEXT *dispatcher) {
    int *count;
    memcpy(static_cast<void *>(&count), dispatcher->HandlerData, sizeof count);
    *count += (record->ExceptionFlags & EXCEPTION_UNWINDING) != 0;
    return ExceptionContinueSearch;
}

struct failure {
    const char *text;
};

void throw_error(void *) { throw failure{"thrown"}; }
void jump_back(void *) { longjmp(landing, 1); }
void call_inner(void *leave) { inner(reinterpret_cast<void (*)(void *)>(leave), nullptr); }

caller_function adopt(bks_jit *jit, const assembly &code, const bks_frame_options &options) {
    void *memory = VirtualAlloc(nullptr, code.size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
    CHECK(memory);
    memcpy(memory, code.code, code.size);
    DWORD old;
    CHECK(VirtualProtect(memory, code.size, PAGE_EXECUTE_READ, &old));
    bks_region region;
    CHECK_OK(bks_jit_adopt(jit, memory, code.size, &region, &error));
    bks_description description{};
    description.size = sizeof description;
    description.frame = frame_of(&code, &options);
    CHECK_OK(bks_jit_commit(jit, &region, &description, 1, &error));
    return reinterpret_cast<caller_function>(memory);
}

void generate(const char *way) {
    bks_function_table_forces_fallback = !strcmp(way, "fallback");
    bks_jit *jit = create_jit(!strcmp(way, "pages") ? BKS_BACKING_PAGES : BKS_BACKING_DUAL,
                              !strcmp(way, "unpublished") ? BKS_PUBLISH_UNWINDER : 0);
    const assembly code = assemble_caller();
    bks_frame_options options{};
    options.personality = reinterpret_cast<void (*)()>(personality);
    options.language_data = &unwound_frames;
    caller_function *const functions[] = {&outer, &inner};
    for (caller_function *function : functions)
        *function = !strcmp(way, "adopted")
                        ? adopt(jit, code, options)
                        : reinterpret_cast<caller_function>(
                              commit_assembly(jit, &code, &options).code.address);
}

} // namespace

int main(int argc, char **argv) {
    CHECK(argc == 3);
    generate(argv[2]);
    puts("generated");
    (void)fflush(stdout);
    if (!strcmp(argv[1], "throw")) {
        try {
            outer(call_inner, reinterpret_cast<void *>(throw_error));
        } catch (const failure &error) {
            printf("%s through %d frames\n", error.text, unwound_frames);
        }
    } else if (setjmp(landing)) {
        printf("jumped through %d frames\n", unwound_frames);
    } else {
        outer(call_inner, reinterpret_cast<void *>(jump_back));
    }
    return 0;
}
