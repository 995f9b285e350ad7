#include "store/servers.h"

#include <ctype.h>

#include "os/search.h"
#include "store/download.h"
#include "store/host.h"

/* A name has at most 255 bytes and a key 40, and a URL can take three for each. */
enum { PART_SIZE = 256, PLACE_SIZE = 3 * PART_SIZE, URL_SIZE = STORE_PATH_SIZE + 3 * PLACE_SIZE };

cli_list servers;
const char *servers_cache;

static char cache[STORE_PATH_SIZE - PLACE_SIZE];

const char *servers_store_url(const char *text, void *destination) {
    bool is_web = !strncmp(text, "http://", strlen("http://")) ||
                  !strncmp(text, "https://", strlen("https://"));
    if (!is_web || strpbrk(text, "?#") || strlen(text) >= STORE_PATH_SIZE)
        return "an http:// or https:// address with no query";
    return cli_store_list(text, destination);
}

int servers_prepare(void) {
    if (!CLI_COUNT(servers))
        return servers_cache ? cli_usage_error("--symbol-cache needs --symbol-server; to read a "
                                               "cache alone, give it to --search")
                             : EXIT_DONE;
    char usual[STORE_PATH_SIZE];
    int length = 0;
    if (servers_cache)
        length = snprintf(cache, sizeof cache, "%s", servers_cache);
    else if (store_host_cache_folder(usual))
        length = snprintf(cache, sizeof cache, "%s/backstair/symbols", usual);
    if (length <= 0 || (size_t)length >= sizeof cache)
        return cli_fail("there is no folder for downloads; give one with --symbol-cache");
    bks_error error;
    return download_init(&error) == BKS_OK ? EXIT_DONE : cli_fail("%s", error.message);
}

/* The folders that lead to `path`. */
static void make_parents(char *path) {
    for (char *slash = path + 1; (slash = strpbrk(slash, "/\\")); slash++) {
        const char kind = *slash;
        *slash = 0;
        store_host_make_folder(path);
        *slash = kind;
    }
}

static void escape(const char *name, char escaped[PLACE_SIZE]) {
    for (const uint8_t *at = (const uint8_t *)name; *at; at++) {
        if (isalnum(*at) || strchr("-._~", *at))
            *escaped++ = (char)*at;
        else
            escaped += snprintf(escaped, sizeof "%00", "%%%02X", *at);
    }
    *escaped = 0;
}

typedef struct request {
    const bks_wanted_file *wanted;
    char lower_name[PART_SIZE];
    char path[STORE_PATH_SIZE]; /* in the cache */
} request;

static bks_status receive(request *self, const char *url, store_draft *draft, bks_error *error) {
    BKS_TRY(download(url, self->wanted->name, draft->stream, error));
    BKS_TRY(store_draft_end_writing(draft, error));
    bks_error why;
    if (self->wanted->check(self->wanted, draft->path, &why) != BKS_OK)
        return bks_fail(error, BKS_ERROR_MISMATCH, "it sent another file (%s)", why.message);
    make_parents(self->path);
    return store_draft_keep(draft, self->path, error);
}

static bks_status ask(request *self, const char *server, const char *name, bks_error *error) {
    char escaped[PLACE_SIZE];
    char url[URL_SIZE];
    escape(name, escaped);
    const char *slash = server[strlen(server) - 1] == '/' ? "" : "/";
    snprintf(url, sizeof url, "%s%s%s/%s/%s", server, slash, escaped, self->wanted->key, escaped);
    store_draft draft;
    make_parents(cache);
    store_host_make_folder(cache);
    if (store_draft_create(&draft, cache, error) != BKS_OK)
        return BKS_ERROR_SYSTEM;
    bks_status status = receive(self, url, &draft, error);
    store_draft_close(&draft);
    return status;
}

/* The address may hold a password. */
static void warn(bks_target *target, const char *server, const char *name, const bks_error *error) {
    char text[3 * sizeof error->message];
    const char *user_end = strrchr(server, '@');
    const char *host = user_end ? user_end + 1 : strstr(server, "//") + strlen("//");
    snprintf(text, sizeof text, "cannot download %.255s from %.200s: %s%s", name, host,
             error->message,
             error->status == BKS_ERROR_UNAVAILABLE ? "; it is not asked again" : "");
    if (target)
        bks_target_warn(target, text);
    else
        cli_warn("%s", text);
}

/* Windows knows a file by any letter case. A server that minds has its names in lower case. */
const char *servers_fetch(void *context, const bks_wanted_file *wanted) {
    static request self; /* the path that is returned lies in it */
    self = (request){.wanted = wanted};
    for (size_t i = 0; wanted->name[i]; i++)
        self.lower_name[i] = bks_ascii_lower(wanted->name[i]);
    snprintf(self.path, sizeof self.path, "%s/%s/%.40s/%s", cache, self.lower_name, wanted->key,
             self.lower_name);
    bks_error error;
    if (wanted->check(wanted, self.path, &error) == BKS_OK)
        return self.path;
    BKS_FOR_EACH (const char *, server, servers) {
        if (!*server)
            continue;
        bks_status status = ask(&self, *server, wanted->name, &error);
        /* A bucket that may not be listed refuses a name that it lacks. */
        bool may_lack = status == BKS_ERROR_NOT_FOUND || status == BKS_ERROR_PERMISSION;
        if (may_lack && strcmp(wanted->name, self.lower_name) != 0)
            status = ask(&self, *server, self.lower_name, &error);
        if (status == BKS_OK)
            return self.path;
        if (status != BKS_ERROR_NOT_FOUND)
            warn(*(bks_target **)context, *server, wanted->name, &error);
        if (status == BKS_ERROR_UNAVAILABLE)
            *server = NULL;
    }
    return NULL;
}
