/*
 * Look up the image's libraries on another CPU while Python starts.
 *
 * update-ldcache looks up every library in the main directory, and on a new overlay the first lookup
 * of a name costs several times more than a later one. Prefetching only fills the kernel's caches.
 * Nothing that it reads is kept, so it cannot change a hook's result.
 */
#pragma once

#include <sys/types.h>

#include "calls.h"

/*
 * The image's main library directory, or -1 if prefetching would not help this entry. Call it in
 * the runtime's working directory, which under runc is the container's root.
 */
int directory_to_prefetch(const struct entry *entry);

/* Closes `directory`. Stops early if the child `python` ends. */
void prefetch(int directory, pid_t python);
