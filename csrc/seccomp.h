#pragma once

#include <stdbool.h>

/* Limits the caller to the system calls that loading a library takes. On false, see errno. */
bool allow_only_loading(void);
