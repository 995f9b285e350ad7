/* Makes one call for a resource fail. Link the CMake target test_faults: the linker's --wrap then
 * sends the calls of the program, and of the static library in it, through faults.c. */
#ifndef BKS_TESTS_SUPPORT_FAULTS_H
#define BKS_TESTS_SUPPORT_FAULTS_H

#include <stdbool.h>
#include <stddef.h>

enum {
    FAULT_MEMORY = 1,  /* the heap, and threads */
    FAULT_MAPPING = 2, /* pages and their protection */
    FAULT_FILE = 4,    /* opening, sizing and writing; a write fails after half of its bytes */
    /* These reach into libc and other shared libraries, and need faults_heap.c. */
    FAULT_SMALL_BLOCK = 8,
    FAULT_LARGE_BLOCK = 16 /* from about a page up */
};

/* Lets `position` calls of these kinds succeed, and fails the next, or all from there on. */
void faults_arm(unsigned kinds, long position, bool keeps_failing);

/* Both say whether a call has failed since faults_arm(). */
bool faults_disarm(void);
bool faults_struck(void);

/* What faults_arm() was last given. */
bool faults_keep_failing(void);

/* Linux: makes mremap() refuse to duplicate a mapping, as under qemu-user and valgrind. */
extern bool faults_without_mremap_copies;

/* For the wrappers: whether this call is to fail. If so it sets errno. */
bool faults_strike(unsigned kind, int number);

#endif
