// Programs that wait, for the tests and the benchmark of `record --wall`.
//
//   stalls loop       an event loop, of whose turns one waits for a lock and one computes
//   stalls spin N     computes for N milliseconds, beside a thread that sleeps all the while
//   stalls pass N     two threads pass a byte back and forth N times, and work a little for each
//   stalls read       reads a byte from its input
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define NAMED __attribute__((noinline))

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static volatile int sink, is_held;
static int there[2], back[2];

static long milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void work(int steps) {
  for (int step = 0; step < steps; step++) sink += step;
}

NAMED void compact(long length) {
  for (long end = milliseconds() + length; milliseconds() < end;) work(20000);
}

NAMED void *save_table(void *unused) {
  pthread_mutex_lock(&table_lock);
  is_held = 1;
  usleep(400000);
  pthread_mutex_unlock(&table_lock);
  return unused;
}

NAMED void insert(void) {
  pthread_mutex_lock(&table_lock);
  pthread_mutex_unlock(&table_lock);
  sink++;
}

NAMED void *await_work(void *unused) {
  pause();
  return unused;
}

NAMED void event_loop(void) {
  pthread_t saver;
  for (int turn = 0; turn < 50; turn++) {
    poll(NULL, 0, turn == 40 ? 700 : 1);
    if (turn == 10) {
      pthread_create(&saver, NULL, save_table, NULL);
      while (!is_held) usleep(100);
    }
    insert();
    if (turn == 30) compact(200);
  }
}

NAMED void *answer(void *unused) {
  for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;) work(5000);
  return unused;
}

NAMED int pass(long count) {
  pthread_t other;
  char byte = 0;
  if (pipe(there) || pipe(back) || pthread_create(&other, NULL, answer, NULL)) return 1;
  for (; count > 0 && write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1; count--) work(20000);
  return count != 0;
}

NAMED void *nap(void *length) {
  usleep((long)length * 1000);
  return NULL;
}

NAMED int join_between_work(long length) {
  pthread_t other;
  compact(400);
  if (pthread_create(&other, NULL, nap, (void *)length) || pthread_join(other, NULL)) return 1;
  compact(400);
  return 0;
}

int main(int count, char **words) {
  const char *mode = count > 1 ? words[1] : "";
  long amount = count > 2 ? atol(words[2]) : 0;
  pthread_t idle;
  char byte;
  if (!strcmp(mode, "pass")) return pass(amount);
  if (!strcmp(mode, "join")) return join_between_work(amount);
  if (!strcmp(mode, "read")) return read(0, &byte, 1) < 0;
  pthread_create(&idle, NULL, await_work, NULL);
  if (!strcmp(mode, "loop")) event_loop();
  else compact(amount);
  return 0;
}
