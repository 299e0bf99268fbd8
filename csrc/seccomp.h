#pragma once

#include <stdbool.h>

/* Limits the caller to the system calls of loading a library, or of cuInit. On false, see errno. */
bool install_filter(bool uses_gpu);
