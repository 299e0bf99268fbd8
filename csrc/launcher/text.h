/* Building strings, and ending the launcher with an error. */
#pragma once

#include <stdbool.h>

#define COUNT(array) (sizeof(array) / sizeof(*(array)))

/* If set, `die` writes its message to this descriptor, for the process that falls back. */
extern int report_fd;

/* Exit with "cannot ACTION 'SUBJECT': the text of errno; REMEDY". */
_Noreturn void die(const char *action, const char *subject, const char *remedy);

/* These never fail, and nothing frees their results: the launcher ends in a moment. */
char *formatted(const char *format, ...) __attribute__((format(printf, 1, 2)));
char **word_list(int capacity);

/* `list` has a space before and after each of its words. */
bool is_among(const char *word, const char *list);

/* The first line of a file without the blanks around it, or NULL if it cannot be read. */
char *first_line(const char *path);
