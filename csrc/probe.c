/*
 * cdi-cuda-probe MILLISECONDS [DEPENDENCY...] LIBCUDA
 *
 * Loads the files in order, in a sandbox, and calls cuDriverGetVersion in the last.
 * Stdin is the folder that the paths are resolved in. The reply goes to stdout:
 *
 *   "unconfined CAUSE"     no sandbox could be had, and nothing was loaded; or
 *   "confined", then "version N" or "error TEXT".
 *
 * Only the first line is written before foreign code runs, so only it can be trusted.
 * The exit status is 124 when time ran out, and 128 plus the signal after a crash.
 */
#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sandbox.h"

/* Not stdout, where a library's own printing would spoil the reply. */
#define REPLY 3
#define TIMED_OUT 124

static _Noreturn void refuse(const char *step)
{
	dprintf(REPLY, "unconfined cannot %s: %s\n", step, strerror(errno));
	_exit(0);
}

static void require(const char *failed_step)
{
	if (failed_step)
		refuse(failed_step);
}

static _Noreturn void reply_error(const char *text)
{
	dprintf(REPLY, "error %s\n", text ? text : "unknown");
	_exit(0);
}

/* The image's glibc cannot share a process with ours, so ours serves. Keep in step with probe.py. */
static void preload_glibc(void)
{
	static const char *const parts[] = {
		"libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1",
	};

	for (size_t i = 0; i < sizeof(parts) / sizeof(*parts); i++)
		dlopen(parts[i], RTLD_LAZY);
}

static _Noreturn void load_and_ask(int count)
{
	void *library = NULL;
	int version = 0;

	dprintf(REPLY, "confined\n");
	for (int i = 0; i < count; i++) {
		char path[16];

		snprintf(path, sizeof(path), "/%d", i);
		if (!(library = dlopen(path, RTLD_LAZY | RTLD_GLOBAL)))
			reply_error(dlerror());
	}

	int (*get_version)(int *) = (int (*)(int *))dlsym(library, "cuDriverGetVersion");

	if (!get_version)
		reply_error("it has no cuDriverGetVersion");

	int result = get_version(&version);

	if (result == 0)
		dprintf(REPLY, "version %d\n", version);
	else
		dprintf(REPLY, "error cuDriverGetVersion returned %d\n", result);
	_exit(0);
}

static int watch(pid_t pid)
{
	return (int)syscall(SYS_pidfd_open, pid, 0);
}

static int has_ended(int watched, int milliseconds)
{
	return poll(&(struct pollfd){ .fd = watched, .events = POLLIN }, 1, milliseconds) > 0;
}

/* Reaping here keeps a zombie from falling to the container's init. */
static int supervise(pid_t child, int milliseconds)
{
	int status = 0, ended = has_ended(watch(child), milliseconds);

	if (!ended)
		kill(child, SIGKILL);
	waitpid(child, &status, 0);
	if (!ended)
		return TIMED_OUT;
	return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

int main(int argc, char **argv)
{
	int count = argc - 2;

	if (count < 1 || count > SANDBOX_MAX_FILES || dup2(STDOUT_FILENO, REPLY) < 0) {
		fputs("cdi-cuda-probe is a helper of cdi-hook; try cdi-hookctl probe\n", stderr);
		return 2;
	}
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	preload_glibc();

	/* Unlike a descriptor, the working directory follows us into a new mount namespace. */
	if (fchdir(STDIN_FILENO) < 0)
		refuse("enter the root");
	require(sandbox_unshare());

	int supervisor = watch(getpid());
	pid_t child = supervisor < 0 ? -1 : fork();

	if (child < 0)
		refuse("start a process");
	if (child > 0)
		return supervise(child, atoi(argv[1]));

	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || has_ended(supervisor, 0))
		refuse("follow the supervisor");
	require(sandbox_show_only(count, argv + 2));
	require(sandbox_lock(REPLY));
	load_and_ask(count);
}
