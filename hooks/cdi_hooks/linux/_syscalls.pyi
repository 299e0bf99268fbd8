class _Ffi:
    errno: int

class _Lib:
    def open_in_root(self, root: int, path: bytes, flags: int, cross_mounts: bool, /) -> int: ...
    def try_lock(self, fd: int, /) -> bool: ...
    def name_matches(self, pattern: bytes, name: bytes, /) -> bool: ...

ffi: _Ffi
lib: _Lib
