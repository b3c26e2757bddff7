/* threads MODE crash|hang: beside two deadlocked threads and three idle ones, a sixth gets into the
   state that MODE names, and there crashes or hangs. The main thread echoes its input. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#define APART __attribute__((noipa))
#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static atomic_int holding, placed, signals;
static const char *mode;
static int hangs;
static char *volatile nowhere = (char *)0x18;
static void (*volatile unset)(void);
static long data[8];

APART static void *own_deadlock(void *first)
{
    pthread_mutex_lock(first);
    for (holding++; holding < 2;)
        usleep(100);
    placed++;
    pthread_mutex_lock(first == locks ? locks + 1 : locks);
    return 0;
}

APART static void *own_idle(void *unused)
{
    for (placed++;;)
        pause();
    return unused;
}

static inline void own_inlined(void) { *nowhere = 1; }

APART static void own_end(void)
{
    if (hangs)
        for (placed++;;)
            pause();
    own_inlined();
}

APART static void own_call(void (*target)(void))
{
    target();
    KEEP(0);
}

APART static void own_recurse(int depth)
{
    char room[64];
    KEEP(room);
    if (depth == 1)
        own_end();
    else
        own_recurse(depth - 1);
    KEEP(room);
}

APART static void own_fill(char *start, int byte, int size)
{
    memset(start, byte, size);
    own_end();
    KEEP(0);
}

APART static void own_smash(void)
{
    char small[16];
    own_fill(small, 'A', 160);
    KEEP(small);
}

/* These overwrite their own return address: with zeros, and with one that is a little off. */
APART static void own_zero(void)
{
    char small[16];
    own_fill(small, 0, 160);
    KEEP(small);
}

APART static void own_nudge(void)
{
    uintptr_t words[1], *volatile word = words;
    words[0] = 0;
    while (*word != (uintptr_t)__builtin_return_address(0))
        word++;
    *word -= 4;
    own_end();
    KEEP(words);
}

APART static void own_handler(int number)
{
    own_end();
    KEEP(number);
}

APART static void own_raise(void)
{
    stack_t other = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    struct sigaction action = {.sa_handler = own_handler, .sa_flags = SA_ONSTACK};
    sigaltstack(&other, 0);
    sigaction(SIGUSR1, &action, 0);
    raise(SIGUSR1);
    KEEP(0);
}

APART static void own_coroutine(void)
{
    own_end();
    KEEP(0);
}

APART static void own_resume(void)
{
    static ucontext_t resumer, coroutine;
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    coroutine.uc_link = &resumer;
    makecontext(&coroutine, own_coroutine, 0);
    swapcontext(&resumer, &coroutine);
    KEEP(0);
}

/* The parent of `vfork` sleeps uninterruptibly until its child ends, which it does with the parent. */
APART static void own_fork(void)
{
    pid_t parent = getpid();
    if (vfork() == 0) {
        for (placed++; getppid() == parent;)
            usleep(50000);
        _exit(0);
    }
    KEEP(0);
}

APART static void *own_worker(void *unused)
{
    char room[512];
    KEEP(room);
    while (placed < 5)
        usleep(100);
    if (!strcmp(mode, "null-call"))
        own_call(unset);
    else if (!strcmp(mode, "data-call"))
        own_call((void (*)(void))data);
    else if (!strcmp(mode, "deep"))
        own_recurse(20000);
    else if (!strcmp(mode, "overflow"))
        own_recurse(0);
    else if (!strcmp(mode, "smashed"))
        own_smash();
    else if (!strcmp(mode, "zeroed"))
        own_zero();
    else if (!strcmp(mode, "nudged"))
        own_nudge();
    else if (!strcmp(mode, "altstack"))
        own_raise();
    else if (!strcmp(mode, "coroutine"))
        own_resume();
    else if (!strcmp(mode, "vfork"))
        own_fork();
    else
        own_end();
    KEEP(room);
    return unused;
}

static void count_signal(int number) { signals += number == SIGRTMIN; }

int main(int argc, char **argv)
{
    pthread_t thread;
    pthread_attr_t attributes;
    char byte;
    struct sigaction counting = {.sa_handler = count_signal, .sa_flags = SA_RESTART};
    mode = argv[1];
    hangs = argc > 2 && !strcmp(argv[2], "hang");
    sigaction(SIGRTMIN, &counting, 0);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1 << 17);
    for (int n = 0; n < 5; n++)
        pthread_create(&thread, &attributes, n < 2 ? own_deadlock : own_idle, locks + n % 2);
    pthread_attr_setstacksize(&attributes, 4 << 20);
    pthread_create(&thread, &attributes, own_worker, 0);
    while (placed < 6)
        usleep(1000);
    /* Each byte is answered with the number of signals so far. */
    while (read(0, &byte, 1) == 1) {
        int count = signals;
        KEEP(write(1, &count, sizeof count));
    }
    return 0;
}
