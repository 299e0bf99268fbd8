#include "seccomp.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#if defined(__x86_64__)
#define NATIVE_ARCH AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define NATIVE_ARCH AUDIT_ARCH_AARCH64
#else
#error "cdi-hooks supports x86-64 and aarch64"
#endif

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define ON(number, action) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1), RETURN(action)
#define ALLOW(call) ON(SYS_##call, SECCOMP_RET_ALLOW)
#define KILL(call) ON(SYS_##call, SECCOMP_RET_KILL_PROCESS)

bool allow_only_loading(void)
{
	struct sock_filter rules[] = {
		LOAD(arch),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, NATIVE_ARCH, 1, 0),
		RETURN(SECCOMP_RET_KILL_PROCESS),
		LOAD(nr),

		/* Every file in reach is read-only, so only the reply pipe takes a write. */
		ALLOW(openat), ALLOW(close), ALLOW(read), ALLOW(pread64), ALLOW(lseek),
		ALLOW(fstat), ALLOW(newfstatat), ALLOW(getcwd), ALLOW(write), ALLOW(writev),

		ALLOW(mmap), ALLOW(munmap), ALLOW(mremap), ALLOW(mprotect), ALLOW(brk),

		ALLOW(getpid), ALLOW(gettid), ALLOW(getuid), ALLOW(geteuid), ALLOW(getrandom),
		ALLOW(sched_get_priority_min), ALLOW(sched_get_priority_max),
		ALLOW(clock_gettime), ALLOW(gettimeofday),
		ALLOW(rt_sigaction), ALLOW(rt_sigprocmask), ALLOW(rt_sigreturn),
		ALLOW(exit), ALLOW(exit_group),

		/* A library that would wait or abort in the container must do so here too. */
		ALLOW(futex), ALLOW(nanosleep), ALLOW(clock_nanosleep), ALLOW(ppoll), ALLOW(pselect6),
#ifdef __x86_64__
		ALLOW(pause), ALLOW(poll), ALLOW(select),
#endif
		KILL(kill), KILL(tkill), KILL(tgkill),

		/* Not fatal: a later libcuda may try a call that it can do without. */
		RETURN(SECCOMP_RET_ERRNO | EPERM),
	};
	struct sock_fprog program = { .len = sizeof(rules) / sizeof(*rules), .filter = rules };

	return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program, 0, 0) == 0;
}
