/* `odd_tables FUNCTION` prints libgcc's and our trace through that function, as lines of offsets
 * from the function. */
#include <backstair/backtrace.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <stdio.h>

static void (*function)(void (*)(void));

static void print(void *const *frames, size_t count) {
    for (size_t i = 1; i < count; i++)
        printf("%ld ", (long)frames[i] - (long)function);
    puts("");
}

static void trace(void) {
    void *frames[64];
    bks_stop stop;
    print(frames, (size_t)backtrace(frames, 64));
    print(frames, bks_backtrace_from(NULL, frames, 64, &stop));
    puts(bks_stop_name(stop));
}

int main(int count, char **arguments) {
    *(void **)&function = count == 2 ? dlsym(RTLD_DEFAULT, arguments[1]) : NULL;
    if (!function)
        return 1;
    function(trace);
    return 0;
}
