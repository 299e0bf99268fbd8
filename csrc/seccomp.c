#include "seccomp.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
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
#define FOR_GPU(call) ON(SYS_##call, for_gpu)
#define DENIED (SECCOMP_RET_ERRNO | EPERM)

bool install_filter(bool uses_gpu)
{
	const unsigned for_gpu = uses_gpu ? SECCOMP_RET_ALLOW : DENIED;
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

		FOR_GPU(ioctl), FOR_GPU(fcntl), FOR_GPU(madvise), FOR_GPU(pipe2), FOR_GPU(eventfd2),
		FOR_GPU(getdents64), FOR_GPU(readlinkat), FOR_GPU(faccessat), FOR_GPU(statx),
		FOR_GPU(uname), FOR_GPU(sysinfo), FOR_GPU(get_mempolicy), FOR_GPU(sched_getaffinity),
		FOR_GPU(sched_yield), FOR_GPU(set_robust_list), FOR_GPU(rseq),
#ifdef __x86_64__
		FOR_GPU(stat), FOR_GPU(lstat), FOR_GPU(readlink), FOR_GPU(access),
#endif
		/* Threads but no processes. clone3 hides its flags, so glibc is made to use clone. */
		ON(SYS_clone3, SECCOMP_RET_ERRNO | ENOSYS),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 3),
		LOAD(args[0]),
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, CLONE_THREAD, 0, 1),
		RETURN(for_gpu),

		/* Not fatal: a later libcuda may try a call that it can do without. */
		RETURN(DENIED),
	};
	struct sock_fprog program = { .len = sizeof(rules) / sizeof(*rules), .filter = rules };

	return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program, 0, 0) == 0;
}
