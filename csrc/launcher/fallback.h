/* Run the NVIDIA program that `cdi-hookctl enable` displaced, in our place. */
#pragma once

#include "calls.h"

/* Set for NVIDIA's program, so that we notice if it leads back to us. */
#define LOOP_GUARD "CDI_HOOKS_FELL_BACK"

struct fallback {
	const char *program;
	struct entry entry;
	char **environment;
	/* The caller's working directory, for relative paths in flags. */
	const char *cwd;
};

/* The recorded program, or NULL unless only root can have chosen it and it is not this one. */
const char *fallback_program(void);

/*
 * For a child that ended with `status`. Returns if it has written "+" to the pipe `reports`, which
 * Python does before it reads the state, or if it was stopped from outside.
 */
void fall_back_unless_child_ran(const struct fallback *fallback, int reports, int status);

/*
 * Run the entry's calls with NVIDIA's program, and exit with its status. `reason` is printed and
 * logged. It is NULL when Python hands over a call: Python then logs it, and gives the state on stdin.
 */
_Noreturn void fall_back(const struct fallback *fallback, const char *reason);
