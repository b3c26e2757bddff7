// Workloads for the tests of `xunwind record`. The first argument chooses one.
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define APART __attribute__((noipa))

// Tests build the program again with another name here.
#ifndef HOT
#define HOT first_build
#endif

static volatile unsigned long sink;
static int zeros;

// With WARM_UP set, the work goes on until input comes. Its time counts from then, under a new name.
static int is_warming_up;
static clock_t warm_up_end;

static int has_time(clock_t start, long milliseconds) {
  struct pollfd input = {.fd = 0, .events = POLLIN};
  if (is_warming_up && poll(&input, 1, 0) > 0) {
    is_warming_up = 0;
    warm_up_end = clock();
    prctl(PR_SET_NAME, "warm");
  }
  if (start < warm_up_end) start = warm_up_end;
  return is_warming_up || (clock() - start) / (CLOCKS_PER_SEC / 1000) < milliseconds;
}

static inline __attribute__((always_inline)) void inlined_loop(void) {
  for (int i = 0; i < 100000; i++) sink += i;
}

APART void HOT(long milliseconds) {
  for (clock_t start = clock(); has_time(start, milliseconds);) inlined_loop();
}

// Two callers with equal frames lie far above their leaves, so only the leaf tells which it is.
APART void left_leaf(void) { inlined_loop(); }

APART void right_leaf(void) {
  static char buffer[1 << 20];
  sink += read(zeros, buffer, sizeof buffer);
}

APART void descend(long bytes, void (*leaf)(void)) {
  volatile char frame[1000];
  frame[0] = 1;
  bytes > 0 ? descend(bytes - 1024, leaf) : leaf();
  sink += frame[0];
}

// The pages of this frame are never written, so they do not exist.
APART void cross_hole(long bytes, void (*leaf)(void)) {
  volatile char frame[bytes];
  frame[0] = 1;
  leaf();
  sink += frame[0];
}

APART void left(void (*way)(long, void (*)(void)), long bytes) { way(bytes, left_leaf), sink++; }
APART void right(void (*way)(long, void (*)(void)), long bytes) { way(bytes, right_leaf), sink++; }

static void alternate(void (*way)(long, void (*)(void)), long kibibytes) {
  zeros = open("/dev/zero", O_RDONLY);
  for (clock_t start = clock(); has_time(start, 400);) {
    left(way, kibibytes << 10);
    right(way, kibibytes << 10);
  }
}

// Runs while a page of its callers' frames would fault, as after a fork without access flags.
// Shared memory keeps its contents when it is taken out of the page table.
static char *absent_page;

APART void past_absent_page(void) {
  for (clock_t start = clock(); has_time(start, 600);) madvise(absent_page, 1, MADV_DONTNEED), inlined_loop();
}

APART void *on_shared_stack(void *unused) {
  long size = sysconf(_SC_PAGESIZE);
  absent_page = (char *)(((unsigned long)&size & -size) - size);
  descend(4 * size, past_absent_page);
  return sink++, unused;
}

static void run_on_shared_stack(void) {
  pthread_attr_t attributes;
  pthread_t thread;
  void *stack = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, stack, 1 << 20);
  pthread_create(&thread, &attributes, on_shared_stack, NULL);
  pthread_join(thread, NULL);
}

// Runs a coroutine whose small stack lies within the thread's, and then goes on just below that.
static ucontext_t thread_context, coroutine_context;

APART void count_up(void) {
  for (long turn = 0; turn < 300000000; turn++) sink++;
}

APART void in_coroutine(void) {
  count_up();
  swapcontext(&coroutine_context, &thread_context);
}

APART void after_coroutine(void) {
  char stack[6000];
  getcontext(&coroutine_context);
  coroutine_context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = 4096};
  makecontext(&coroutine_context, in_coroutine, 0);
  swapcontext(&thread_context, &coroutine_context);
  count_up();
  sink++;
}

// Takes a page fault each time.
static void touch_fresh_page(long count) {
  volatile char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  while (count-- > 0) *page = 1, madvise((void *)page, 1, MADV_DONTNEED), usleep(20);
}

// Runs too briefly for the recorder to learn much of its stack.
APART void *brief(void *kibibytes) {
  for (clock_t start = clock(); has_time(start, 20);) descend(*(long *)kibibytes << 10, left_leaf);
  return NULL;
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

APART void asleep(void) { usleep(300000), sink++; }
APART void on_lock(void) { pthread_mutex_lock(&lock), sink++; }
APART void *never_woken(void *unused) { return pause(), sink++, unused; }
APART void *in_thread(void *unused) { return HOT(100), sink++, unused; }
APART void in_child(void) { HOT(100), _exit(0); }

APART void *hold_lock(void *held) {
  pthread_mutex_lock(&lock);
  *(volatile int *)held = 1;
  usleep(200000);
  pthread_mutex_unlock(&lock);
  return NULL;
}

// Prints how long a call took, in nanoseconds.
static void timed(const char *name, void (*call)(void)) {
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  call();
  clock_gettime(CLOCK_MONOTONIC, &end);
  printf("%s %lld\n", name, (end.tv_sec - start.tv_sec) * 1000000000LL + end.tv_nsec - start.tv_nsec);
}

APART void on_cpu(void) { HOT(200), sink++; }

static void wait_in_three_ways(void) {
  static volatile int is_held;
  pthread_t thread;
  pthread_create(&thread, NULL, never_woken, NULL);
  timed("asleep", asleep);
  pthread_create(&thread, NULL, hold_lock, (void *)&is_held);
  while (!is_held) usleep(100);
  timed("on_lock", on_lock);
  timed("on_cpu", on_cpu);
}

// Copies a function that needs no relocation into memory of its own, as a JIT compiler would.
APART void count_down(long count) {
  while (count-- > 0) __asm__ volatile("");
}

static void run_jit_code(void) {
  char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char path[64];
  memcpy(code, (const void *)count_down, 256);
  __builtin___clear_cache(code, code + 256);
  snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
  FILE *map = fopen(path, "w");
  if (!map) exit(1);
  fprintf(map, "%lx 100 compiled_function\n", (unsigned long)code);
  fclose(map);
  for (clock_t start = clock(); has_time(start, 400);) ((void (*)(long))code)(1000000);
  unlink(path);
}

// Lives for less than a sampling period.
APART void *request(void *unused) {
  for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 2500;) sink++;
  return unused;
}

// Two of these make threads exit on two CPUs at once.
APART void *do_nothing(void *unused) { return unused; }

APART void *churn(void *unused) {
  pthread_t thread;
  for (clock_t start = clock(); has_time(start, 1000);) pthread_create(&thread, NULL, do_nothing, NULL), pthread_join(thread, NULL);
  return unused;
}

static volatile sig_atomic_t signal_count;
static void count_signal(int signal) { signal_count += signal != 0; }

// Takes its time after a signal, and exits with 40 plus the number of those that it has got.
static int clean_up_slowly(long milliseconds) {
  signal(SIGINT, count_signal);
  signal(SIGTERM, count_signal);
  puts("ready");
  fflush(stdout);
  while (!signal_count) usleep(1000);
  puts("cleaning up");
  fflush(stdout);
  while (milliseconds-- > 0) usleep(1000);
  return 40 + signal_count;
}

int main(int count, char **arguments) {
  const char *mode = arguments[1];
  long number = count > 2 ? atol(arguments[2]) : 0;
  pthread_t thread;
  is_warming_up = getenv("WARM_UP") != NULL;
  if (!strcmp(mode, "cleanup")) return clean_up_slowly(number);
  if (!strcmp(mode, "churn")) {
    pthread_create(&thread, NULL, churn, NULL);
    churn(NULL);
    pthread_join(thread, NULL);
    on_cpu();
  }
  if (!strcmp(mode, "requests")) {
    HOT(200);
    while (number-- > 0) pthread_create(&thread, NULL, request, NULL), pthread_join(thread, NULL);
    printf("%ld\n", (long)(clock() / (CLOCKS_PER_SEC / 1000)));
  }
  if (!strcmp(mode, "spin")) HOT(number);
  if (!strcmp(mode, "deep")) alternate(descend, number);
  if (!strcmp(mode, "hole")) alternate(cross_hole, number);
  if (!strcmp(mode, "waits")) wait_in_three_ways();
  if (!strcmp(mode, "faults")) touch_fresh_page(number);
  if (!strcmp(mode, "absent")) run_on_shared_stack();
  if (!strcmp(mode, "coroutine")) after_coroutine();
  if (!strcmp(mode, "jit")) run_jit_code();
  for (int turn = 0; !strcmp(mode, "threads") && turn < 20; turn++) {
    pthread_create(&thread, NULL, brief, &number);
    pthread_join(thread, NULL);
  }
  if (!strcmp(mode, "family")) {
    if (fork() == 0) in_child();
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
    wait(NULL);
    return 7;
  }
  // Says when it is ready, and ends with its input.
  if (!strcmp(mode, "server")) {
    pthread_create(&thread, NULL, never_woken, NULL);
    usleep(50000);
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) HOT(200);
  }
  return 0;
}
