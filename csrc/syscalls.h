/* Calls that Python lacks, or has only in modules that are slow to import. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A function that returns int gives -1 with errno on failure. Descriptors close on exec. */

/* Opens `path` as if `root` were "/". `restrictions` are further RESOLVE_ flags. */
int open_in_root(int root, const char *path, int flags, int restrictions);

/* Takes an exclusive flock without waiting. On false, errno says why. */
bool try_lock(int fd);

/* Matches one path component as glob(3) does. */
bool name_matches(const char *pattern, const char *name);

int open_process(int pid);
int join_mount_namespace(int fd);
int call_mount(const char *source, const char *target, const char *kind, unsigned long flags,
	       const char *data);

/* These two return a mount that is attached nowhere yet. */
int new_tmpfs(const char *source);
int clone_mount(int fd);

/* An empty `name` means `folder` itself, which may then be a file. */
int attach_mount(int detached, int folder, const char *name);
int detach_mount(const char *path);

/*
 * Reads `count` links of one folder. Names and targets are each ended by a NUL, and a link that
 * cannot be read, or is longer than a name, gives "". `targets` needs 256 bytes for each link.
 * Returns the bytes used.
 */
size_t read_links(int folder, const char *names, size_t count, char *targets);
