"""Write the C source of the cffi module to the path given."""

import sys

from cffi import FFI

ffi = FFI()
ffi.cdef("""
    int open_in_root(int root, const char *path, int flags, bool cross_mounts);
    bool try_lock(int fd);
    bool name_matches(const char *pattern, const char *name);
""")
ffi.set_source("cdi_hooks.linux._syscalls", '#include "syscalls.h"')
ffi.emit_c_code(sys.argv[1])
