#include "prefetch.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "child.h"
#include "text.h"

/* About what fits into Python's start. Going on would only compete with its own scan. */
#define MAX_ENTRIES 4000
/* In a larger directory the scan reads only the links: see ldcache/survey.py. */
#define MAX_ENTRIES_TO_MEASURE 1000
#define ENTRIES_BETWEEN_CHECKS 64

/* The first that exists is the main one. Debian has a usr/lib64 too, with only the loader in it. */
static const char *const main_directories[] = {
	"usr/lib/x86_64-linux-gnu",
	"usr/lib/aarch64-linux-gnu",
	"usr/lib64",
};

/* NVIDIA's specs put the other two ahead of update-ldcache, and the first entry runs all three. */
static bool leads_to_a_scan(const struct entry *entry)
{
	for (int i = 0; i < entry->count; i++)
		if (is_among(entry->calls[i].name, " create-symlinks enable-cuda-compat update-ldcache "))
			return true;
	return false;
}

static bool has_another_cpu(void)
{
	cpu_set_t cpus;

	/* The call fails on a machine with more CPUs than the set can hold. */
	return sched_getaffinity(0, sizeof(cpus), &cpus) < 0 || CPU_COUNT(&cpus) > 1;
}

/* Prefetching adds CPU time, which slows every start when tasks are already waiting for a CPU. */
static bool is_machine_busy(void)
{
	const char *load = first_line("/proc/loadavg");
	long runnable;

	return load && sscanf(load, "%*s %*s %*s %ld", &runnable) == 1 &&
	       runnable > sysconf(_SC_NPROCESSORS_ONLN);
}

static bool is_on_an_overlay(void)
{
	struct statfs file_system;

	return statfs(".", &file_system) == 0 && file_system.f_type == OVERLAYFS_SUPER_MAGIC;
}

int directory_to_prefetch(const struct entry *entry)
{
	/* No link of the image may lead out of its root, or into a volume. */
	struct open_how how = {
		.flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC,
		.resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS | RESOLVE_NO_XDEV,
	};
	int fd = -1;

	if (entry->is_by_hand || !leads_to_a_scan(entry) || !is_on_an_overlay())
		return -1;
	if (!has_another_cpu() || is_machine_busy())
		return -1;
	for (size_t i = 0; i < COUNT(main_directories) && fd < 0; i++)
		fd = (int)syscall(SYS_openat2, AT_FDCWD, main_directories[i], &how, sizeof(how));
	return fd;
}

/* The same calls as the scan will make. Neither opens a file or follows a link. */
static bool look_up(int directory, const struct dirent *entry)
{
	struct stat status;
	char target;

	if (entry->d_type == DT_LNK)
		return readlinkat(directory, entry->d_name, &target, 1) >= 0;
	return fstatat(directory, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

/* Look up the libraries of one file type. Returns the number of entries, or -1 if it stops early. */
static int look_up_all(DIR *listing, unsigned char type, pid_t python)
{
	int count = 0;

	for (struct dirent *entry; (entry = readdir(listing));) {
		if (++count > MAX_ENTRIES || (count % ENTRIES_BETWEEN_CHECKS == 0 && has_ended(python)))
			return -1;
		if (entry->d_type == type && strstr(entry->d_name, ".so") &&
		    !look_up(dirfd(listing), entry))
			return -1;
	}
	return count;
}

void prefetch(int directory, pid_t python)
{
	DIR *listing = fdopendir(directory);

	if (!listing)
		return;

	int count = look_up_all(listing, DT_LNK, python);

	if (count >= 0 && count <= MAX_ENTRIES_TO_MEASURE) {
		rewinddir(listing);
		look_up_all(listing, DT_REG, python);
	}
	closedir(listing);
}
