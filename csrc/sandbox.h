/* The steps that confine the probe, in order. Each returns NULL, or what failed, with errno. */
#pragma once

#include <stdbool.h>

#define SANDBOX_MAX_FILES 64

/* Paths are resolved as if the working directory were "/". */
struct sandbox_view {
	char *const *libraries; /* shown as "/0", "/1" and so on */
	char *const *devices; /* shown under their own names, which are in /dev */
	int library_count, device_count;
	bool uses_gpu;
};

/* Moves the caller into new namespaces; its next child is the first of a new PID namespace. */
const char *sandbox_unshare(void);

/* Makes the root a read-only folder that holds only the view, and /proc if it uses a GPU. */
const char *sandbox_show_only(const struct sandbox_view *view);

/* Closes every descriptor but `kept`, sets limits, and gives up all privilege for good. */
const char *sandbox_lock(int kept, bool uses_gpu);
