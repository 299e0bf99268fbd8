#include "text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int report_fd = -1;

void die(const char *action, const char *subject, const char *remedy)
{
	const char *cause = strerror(errno);

	if (report_fd >= 0)
		dprintf(report_fd, "cannot %s '%s': %s; %s", action, subject, cause, remedy);
	else
		fprintf(stderr, "cdi-hook: error: cannot %s '%s': %s; %s\n", action, subject, cause,
			remedy);
	exit(1);
}

static void *allocated(void *memory)
{
	if (!memory)
		die("allocate", "the arguments", "give the container more memory");
	return memory;
}

char *formatted(const char *format, ...)
{
	va_list values;
	char *text;

	va_start(values, format);
	int length = vasprintf(&text, format, values);
	va_end(values);
	return allocated(length < 0 ? NULL : text);
}

char **word_list(int capacity)
{
	return allocated(calloc((size_t)capacity + 1, sizeof(char *)));
}

bool is_among(const char *word, const char *list)
{
	return !strchr(word, ' ') && strstr(list, formatted(" %s ", word));
}

char *first_line(const char *path)
{
	char head[PATH_MAX];
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	if (fd < 0)
		return NULL;
	ssize_t length = read(fd, head, sizeof(head) - 1);

	close(fd);
	if (length < 0)
		return NULL;
	head[length] = '\0';

	char *start = head + strspn(head, " \t");
	char *end = strchrnul(start, '\n');

	while (end > start && strchr(" \t\r", end[-1]))
		end--;
	return formatted("%.*s", (int)(end - start), start);
}
