/* C++ names that fit on a line. */
#ifndef BACKSTAIR_TOOL_SHORTEN_H
#define BACKSTAIR_TOOL_SHORTEN_H

/* A demangled name with "..." for its template arguments and parameters, or the name itself if its
 * brackets do not pair up. The result lasts until the next call. */
const char *shorten_name(const char *name);

#endif
