/* Calls that Python lacks, or has only in modules that are slow to import. */
#pragma once

#include <stdbool.h>

/* Opens `path` as if `root` were "/". Returns a close-on-exec descriptor, or -1 with errno. */
int open_in_root(int root, const char *path, int flags, bool cross_mounts);

/* Takes an exclusive flock without waiting. On false, errno says why. */
bool try_lock(int fd);

/* Matches one path component as glob(3) does. */
bool name_matches(const char *pattern, const char *name);
