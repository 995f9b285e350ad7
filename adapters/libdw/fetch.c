/* debuginfod. Its client is loaded only when a server is set, since it brings in a whole HTTP and
 * TLS stack, which takes longer to load than most traces take. */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "locate.h"

#define CLIENT_LIBRARY "libdebuginfod.so.1"

typedef struct debuginfod_client debuginfod_client;
typedef int (*progress_function)(debuginfod_client *client, long done, long total);

typedef struct client_calls {
    debuginfod_client *(*begin)(void);
    void (*set_progressfn)(debuginfod_client *client, progress_function function);
    int (*find_debuginfo)(debuginfod_client *client, const unsigned char *build_id, int size,
                          char **path);
    void (*end)(debuginfod_client *client);
} client_calls;

typedef struct download {
    const bks_symbolizer_options *options;
    char what[512];
} download;

static _Thread_local const download *current;

static int report(debuginfod_client *client, long done, long total) {
    (void)client;
    current->options->progress(current->options->progress_context, current->what,
                               done > 0 ? (uint64_t)done : 0, total > 0 ? (uint64_t)total : 0);
    return 0;
}

static bool bind(void *library, const char *name, void *slot) {
    void *function = dlsym(library, name);
    memcpy(slot, &function, sizeof function);
    return function != NULL;
}

static bool load(client_calls *calls) {
    void *library = dlopen(CLIENT_LIBRARY, RTLD_LAZY | RTLD_NODELETE);
    if (!library)
        return false;
    bool is_whole = bind(library, "debuginfod_begin", &calls->begin) &&
                    bind(library, "debuginfod_set_progressfn", &calls->set_progressfn) &&
                    bind(library, "debuginfod_find_debuginfo", &calls->find_debuginfo) &&
                    bind(library, "debuginfod_end", &calls->end);
    dlclose(library);
    return is_whole;
}

char *fetch_debug_file(bks_symbol_sink *sink, bks_span build_id, const char *name) {
    const char *servers = secure_getenv("DEBUGINFOD_URLS");
    if (!servers || !servers[strspn(servers, " ")])
        return NULL;
    client_calls calls;
    debuginfod_client *client = load(&calls) ? calls.begin() : NULL;
    if (!client) {
        warn(sink, "DEBUGINFOD_URLS is set, but " CLIENT_LIBRARY " cannot be loaded");
        return NULL;
    }
    download task = {.options = sink->options};
    snprintf(task.what, sizeof task.what, "downloading the debug file of %s", name);
    current = &task;
    if (sink->options->progress)
        calls.set_progressfn(client, report);
    char *path = NULL;
    int result = calls.find_debuginfo(client, build_id.data, (int)build_id.size, &path);
    calls.end(client);
    current = NULL;
    if (result >= 0) {
        close(result);
        return path;
    }
    if (result != -ENOENT)
        warn(sink, "debuginfod (%s): %s", servers, strerror(-result));
    return NULL;
}
