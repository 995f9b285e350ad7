/* Memory for the objects that libgcc 12 keeps in its list. Hold the writers' lock.
 *
 * _Unwind_Find_FDE() reads an object's pointer encoding after it has let go of its mutex, so a
 * thread that throws may read an object at any time after it was deregistered. One that a search
 * has touched therefore stays mapped. Its page is discarded instead, and then reads as zeros,
 * which mean the absolute encoding that all of our tables have.
 *
 * From its registration to its first search an object holds no encoding. So a page is used again
 * only after 8 MiB of others, and then each object is searched at once. */
#ifndef BKS_PUBLISH_LINUX_GCC_OBJECTS_H
#define BKS_PUBLISH_LINUX_GCC_OBJECTS_H

#include "publish/linux/runtimes.h"

/* NULL if memory runs out. */
bks_gcc_object *bks_gcc_object_take(void);

void bks_gcc_object_register(const bks_runtime *runtime, const void *table, bks_gcc_object *object);

/* Accepts NULL. */
void bks_gcc_object_give(bks_gcc_object *object);

/* Exchanges a deregistered object for one that is safe to register. If memory runs out, it returns
 * the same one: a window of a few instructions is a lesser evil than a missing table. */
bks_gcc_object *bks_gcc_object_renew(bks_gcc_object *object);

/* Unmaps them all. Every object must have been given back, so that no code is left to throw from.
 */
void bks_gcc_objects_release(void);

#endif
