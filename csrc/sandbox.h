/* The steps that confine the probe, in order. Each returns NULL, or what failed, with errno. */
#pragma once

#define SANDBOX_MAX_FILES 64

/* Moves the caller into new namespaces; its next child is the first of a new PID namespace. */
const char *sandbox_unshare(void);

/*
 * Makes the root a read-only folder that holds only `paths`, named "/0", "/1" and so on.
 * The paths are resolved as if the working directory were "/".
 */
const char *sandbox_show_only(int count, char *const *paths);

/* Closes every descriptor but `kept`, sets limits, and gives up all privilege for good. */
const char *sandbox_lock(int kept);
