/* libcurl is loaded on demand: with its TLS stack, that takes longer than most traces do. */
#include "store/download.h"

#include <errno.h>

#include "progress.h"
#include "store/host.h"

/* libcurl's numbers for its CURLOPT_*, CURLINFO_* and CURLE_* of these names. */
enum {
    LOW_SPEED_LIMIT = 19,
    LOW_SPEED_TIME = 20,
    NOPROGRESS = 43,
    FAILONERROR = 45,
    FOLLOWLOCATION = 52,
    MAXREDIRS = 68,
    CONNECTTIMEOUT = 78,
    REDIR_PROTOCOLS = 182,
    SSL_OPTIONS = 216,
    WRITEDATA = 10001,
    URL = 10002,
    ERRORBUFFER = 10010,
    USERAGENT = 10018,
    XFERINFODATA = 10057,
    CAINFO = 10065,
    ACCEPT_ENCODING = 10102,
    WRITEFUNCTION = 20011,
    XFERINFOFUNCTION = 20219
};
enum { RESPONSE_CODE = 0x200002 };
enum { TIMED_OUT = 28, ERROR_SIZE = 256, PROTOCOL_HTTP = 1, PROTOCOL_HTTPS = 2 };
enum { SSLOPT_NATIVE_CA = 16 };

enum { MOST_REDIRECTS = 10, SECONDS_TO_CONNECT = 30, SECONDS_OF_SILENCE = 60, MOST_GIBIBYTES = 16 };

static struct {
    void *handle; /* one for all files, so that its connection is used again */
    int (*set)(void *handle, int option, ...);
    int (*perform)(void *handle);
    int (*get)(void *handle, int what, ...);
    char message[ERROR_SIZE];
} curl;

typedef struct transfer {
    FILE *stream;
    uint64_t size;
    bks_error failure; /* of a write */
    char what[300];
} transfer;

static size_t write_part(char *bytes, size_t unit, size_t count, void *context) {
    transfer *self = context;
    self->size += count;
    if (self->size > (uint64_t)MOST_GIBIBYTES << 30)
        bks_error_set(&self->failure, BKS_ERROR_LIMIT, "it is over %d GiB", MOST_GIBIBYTES);
    else if (fwrite(bytes, unit, count, self->stream) != count)
        (void)bks_fail_errno(&self->failure, errno, "cannot write it");
    return self->failure.status == BKS_OK ? count : 0;
}

static int report(void *context, int64_t total, int64_t done, int64_t to_send, int64_t sent) {
    (void)to_send, (void)sent;
    progress_report(context, ((const transfer *)context)->what, (uint64_t)done, (uint64_t)total);
    return 0;
}

bks_status download_init(bks_error *error) {
    if (curl.handle)
        return BKS_OK;
    void *(*create)(void) = (void *(*)(void))store_host_curl_function("curl_easy_init");
    curl.set = (int (*)(void *, int, ...))store_host_curl_function("curl_easy_setopt");
    curl.perform = (int (*)(void *))store_host_curl_function("curl_easy_perform");
    curl.get = (int (*)(void *, int, ...))store_host_curl_function("curl_easy_getinfo");
    curl.handle = create && curl.set && curl.perform && curl.get ? create() : NULL;
    if (!curl.handle)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "to download files, %s",
                        store_host_curl_advice);
    curl.set(curl.handle, ERRORBUFFER, curl.message);
    curl.set(curl.handle, USERAGENT, "backstair/" BKS_VERSION);
    curl.set(curl.handle, ACCEPT_ENCODING, "");
    curl.set(curl.handle, FAILONERROR, 1L);
    curl.set(curl.handle, FOLLOWLOCATION, 1L);
    curl.set(curl.handle, MAXREDIRS, (long)MOST_REDIRECTS);
    curl.set(curl.handle, CONNECTTIMEOUT, (long)SECONDS_TO_CONNECT);
    curl.set(curl.handle, LOW_SPEED_LIMIT, 1L);
    curl.set(curl.handle, LOW_SPEED_TIME, (long)SECONDS_OF_SILENCE);
    curl.set(curl.handle, WRITEFUNCTION, write_part);
    curl.set(curl.handle, XFERINFOFUNCTION, report);
    curl.set(curl.handle, NOPROGRESS, 0L);
    /* Most builds for Windows know no authorities of their own. */
    const char *authorities = getenv("SSL_CERT_FILE");
    if (authorities && *authorities)
        curl.set(curl.handle, CAINFO, authorities);
    else
        curl.set(curl.handle, SSL_OPTIONS, (long)SSLOPT_NATIVE_CA);
    return BKS_OK;
}

bks_status download(const char *url, const char *name, FILE *stream, bks_error *error) {
    enum { FORBIDDEN = 403, NOT_FOUND = 404 };
    transfer self = {.stream = stream};
    snprintf(self.what, sizeof self.what, "downloading %s", name);
    bool is_secure = !strncmp(url, "https:", strlen("https:"));
    curl.set(curl.handle, REDIR_PROTOCOLS,
             (long)(PROTOCOL_HTTPS | (is_secure ? 0 : PROTOCOL_HTTP)));
    curl.set(curl.handle, URL, url);
    curl.set(curl.handle, WRITEDATA, &self);
    curl.set(curl.handle, XFERINFODATA, &self);
    int result = curl.perform(curl.handle);
    progress_clear();
    if (!result)
        return BKS_OK;
    if (self.failure.status != BKS_OK) {
        *error = self.failure;
        return error->status;
    }
    long response = 0;
    curl.get(curl.handle, RESPONSE_CODE, &response);
    bks_status status = BKS_ERROR_SYSTEM;
    if (response == NOT_FOUND)
        status = BKS_ERROR_NOT_FOUND;
    else if (response == FORBIDDEN)
        status = BKS_ERROR_PERMISSION;
    else if (!response || result == TIMED_OUT)
        status = BKS_ERROR_UNAVAILABLE;
    return bks_fail(error, status, "%s", *curl.message ? curl.message : "the transfer failed");
}
