[=description]
A container runtime runs
.B cdi\-hook
as an OCI hook, with the container's state on standard input.
The syntax is that of
.BR nvidia\-cdi\-hook :
a flag has one dash or two, and its value follows a space or an equals sign.
An unknown hook warns and exits 0.
The flags under OPTIONS go with every hook.

[exit status]
.TP
.B 0
Done, or a hook that fails open gave up with a warning.
.TP
.B 1
The work failed. Each file is whole, old or new.
.TP
.B 2
Bad flags, state or root. Nothing was changed.

[files]
.TP
.I @LIBEXEC@/HOOK
A link that runs the hook of its name, unless the arguments name one.

[see also]
.BR cdi\-hookctl (1)
