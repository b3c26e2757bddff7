/* Goes through the parts of a C library whose frames are unusual: start-up and exit, callbacks,
   variadic functions, large frames, hand-written string functions and system calls. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static int by_text(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void say_goodbye(void) { fputs("goodbye\n", stdout); }

int main(int count, char **arguments) {
    (void)arguments;
    enum { WORDS = 6 };
    char *words[WORDS], line[80];
    if (!freopen("/dev/null", "w", stdout) || atexit(say_goodbye))
        return 1;
    for (int n = 0; n < WORDS; n++) {
        snprintf(line, sizeof line, "%d %.3f %#x", n * 7 % 5, pow(1.5 + count, n) + sin(n), n);
        words[n] = strdup(line);
    }
    qsort(words, WORDS, sizeof *words, by_text);
    for (int n = 0; n < WORDS; n++) {
        printf("%s %g\n", words[n], strtod(strchr(words[n], ' '), NULL));
        free(words[n]);
    }
    struct tm day;
    time_t moment = 86400 * 365;
    strftime(line, sizeof line, "%F %T", gmtime_r(&moment, &day));
    return puts(line) < 0;
}
