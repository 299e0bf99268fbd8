"""The failures that reach a user, each as one line."""


class HookError(Exception):
    """The work could not be done."""

    exit_status = 1

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}; {remedy}")
        self.cause = cause
        self.remedy = remedy


class BadInput(HookError):
    """The call itself is wrong. Fatal even in a hook that fails open."""

    exit_status = 2


class FormatError(ValueError):
    """Bytes are not what their format demands. The caller knows the file and the remedy."""
