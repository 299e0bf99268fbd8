#include "fallback.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "child.h"
#include "log.h"
#include "text.h"

#define RECORD "/etc/cdi-hooks/fallback"
#define PATH_VARIABLE "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define MAX_LINK_HOPS 40
#define IN_CHARGE '+'

/* Whether only root can change a path: each directory and link on the way to it, and the file. */
static bool is_roots(const char *path, int hops)
{
	struct stat top, status;
	char target[PATH_MAX];

	/* A user namespace that does not map the host's root shows it as the owner of /. */
	if (*path != '/' || hops > MAX_LINK_HOPS || stat("/", &top) < 0 || lstat(path, &status) < 0 ||
	    status.st_uid != top.st_uid)
		return false;

	int parent_length = (int)(strrchr(path, '/') - path);

	if (S_ISLNK(status.st_mode)) {
		ssize_t length = readlink(path, target, sizeof(target) - 1);

		if (length < 0)
			return false;
		target[length] = '\0';
		if (!is_roots(*target == '/' ? target : formatted("%.*s/%s", parent_length, path, target),
			      hops + 1))
			return false;
	} else if (status.st_mode & (S_IWGRP | S_IWOTH)) {
		/* In a sticky directory, others cannot replace an entry that is root's. */
		if (!S_ISDIR(status.st_mode) || !(status.st_mode & S_ISVTX))
			return false;
	}
	return parent_length == 0 || is_roots(formatted("%.*s", parent_length, path), hops);
}

const char *fallback_program(void)
{
	const char *program = first_line(RECORD);
	struct stat theirs, ours;

	if (!program || !is_roots(RECORD, 0) || !is_roots(program, 0) || access(program, X_OK) < 0 ||
	    stat(program, &theirs) < 0 || stat("/proc/self/exe", &ours) < 0)
		return NULL;

	bool is_us = theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino;

	return S_ISREG(theirs.st_mode) && !is_us ? program : NULL;
}

/* Whether a process was told to end, or ran out of memory, and did not fail by itself. */
static bool was_stopped(int status)
{
	int number = WIFSIGNALED(status) ? WTERMSIG(status) : 0;

	return number == SIGKILL || number == SIGTERM || number == SIGINT || number == SIGHUP;
}

void fall_back_unless_child_ran(const struct fallback *fallback, int reports, int status)
{
	static char report[1000];
	bool has_report = read(reports, report, sizeof(report) - 1) > 0;

	close(reports);
	if (*report == IN_CHARGE || was_stopped(status))
		return;
	if (has_report)
		fall_back(fallback, report);
	fall_back(fallback, formatted("Python ended with %s %d before it ran the hook; reinstall cdi-hooks",
				      WIFEXITED(status) ? "status" : "signal",
				      WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status)));
}

static const char *absolute(const struct fallback *fallback, const char *path)
{
	bool is_relative = path && *path && *path != '/' && strcmp(path, "none") != 0;

	return is_relative ? formatted("%s/%s", fallback->cwd, path) : path;
}

/* Put a copy of the state on stdin that each call can read, and return the container's id. */
static const char *keep_state(const struct fallback *fallback)
{
	static char buffer[1 << 16];
	const char *file = fallback->entry.state_file;
	bool is_stdin = !file || !*file || !strcmp(file, "-");
	int source = is_stdin ? STDIN_FILENO : open(absolute(fallback, file), O_RDONLY | O_CLOEXEC);
	int copy = memfd_create("state", MFD_CLOEXEC);
	ssize_t length;

	do
		length = source < 0 || copy < 0 ? -1 : read(source, buffer, sizeof(buffer));
	while (length > 0 && write(copy, buffer, (size_t)length) == length);
	if (length != 0 || dup2(copy, STDIN_FILENO) < 0)
		die("keep the state from", is_stdin ? "stdin" : file, "pass the OCI state on stdin");

	/* Runtimes write the id before the annotations, which are the only text from others. */
	length = pread(copy, buffer, sizeof(buffer) - 1, 0);
	buffer[length > 0 ? length : 0] = '\0';
	char *key = strstr(buffer, "\"id\""), id[200] = "";

	if (key)
		sscanf(key, "\"id\" : \"%199[^\"]", id);
	return formatted("%s", id);
}

static _Noreturn void execute(const struct fallback *fallback, const struct call *call)
{
	char **command = word_list(call->count + 2), **word = command;
	int count = 0;

	*word++ = basename(fallback->program);
	if (!strcmp(*command, "nvidia-ctk"))
		*word++ = "hook";
	memcpy(word, call->words, (size_t)call->count * sizeof(*word));

	while (fallback->environment[count])
		count++;
	char **environment = word_list(count + 2);

	memcpy(environment, fallback->environment, (size_t)count * sizeof(*environment));
	environment[count] = PATH_VARIABLE;
	environment[count + 1] = LOOP_GUARD "=1";

	execve(fallback->program, command, environment);
	die("run", fallback->program, "reinstall NVIDIA's toolkit, or run cdi-hookctl doctor");
}

/* Returns only if the call succeeds. */
static void run_call(const struct fallback *fallback, const struct call *call)
{
	lseek(STDIN_FILENO, 0, SEEK_SET);
	pid_t child = fork_tied_child();

	if (child < 0)
		die("start", fallback->program, "raise the container's limit on tasks");
	if (child == 0)
		execute(fallback, call);

	int status = wait_for(child);

	if (status != 0)
		exit_like(status);
}

void fall_back(const struct fallback *fallback, const char *reason)
{
	const struct entry *entry = &fallback->entry;
	const char *log = absolute(fallback, entry->log);

	/* An image can set this variable too, so it may only stop a start, and never skip a hook. */
	if (getenv(LOOP_GUARD)) {
		errno = ELOOP;
		die("fall back to", fallback->program,
		    "it leads back to cdi-hook, so name NVIDIA's own program in " RECORD);
	}
	const char *container = reason ? keep_state(fallback) : "";

	for (const struct call *call = entry->calls; call < entry->calls + entry->count; call++) {
		bool fails = call->is_only_ours && call->is_strict;

		if (reason) {
			const char *result = fails ? "failed" : call->is_only_ours ? "gave up" : "fell back";
			const char *outcome = fails		 ? "NVIDIA's program lacks this hook" :
					      call->is_only_ours ? "the container starts without this hook" :
								   formatted("%s runs instead", fallback->program);
			const char *text = formatted("%s (%s)", reason, outcome);

			fprintf(stderr, "cdi-hook %s: %s: %s\n", call->name, fails ? "error" : "warning", text);
			log_record(log, container, call->name, result, text);
		}
		if (fails)
			exit(1);
		if (!call->is_only_ours)
			run_call(fallback, call);
	}
	exit(0);
}
