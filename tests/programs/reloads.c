// Loads a library, runs it, unloads it and overwrites its file, in turns. With -DNAME, it is the
// library. With no arguments, it deletes itself and runs on without its main thread.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noipa))
#define SPIN(milliseconds) \
  for (clock_t end = clock() + (milliseconds) * (CLOCKS_PER_SEC / 1000); clock() < end;) \
    for (volatile int i = 0; i < 20000; i++)

#ifdef NAME
#define JOIN(a, b) a##b
#define LATE(name) JOIN(name, _late)

const char padding[PADDING] = {1};

APART void NAME(void) { SPIN(250); }

// Its samples are still on their way when the file changes.
APART void LATE(NAME)(void) { SPIN(5); }

void run(void) {
  NAME();
  LATE(NAME)();
  __asm__ volatile("");
}
#else
APART void afterwards(void) { SPIN(100); }

APART void *serve(void *unused) {
  for (;;) afterwards();
}

static void write_over_library(const char *source, int flags) {
  static char buffer[1 << 16];
  int from = open(source, O_RDONLY), to = open("library.so", O_WRONLY | O_CREAT | flags, 0700);
  for (long size; (size = read(from, buffer, sizeof buffer)) > 0;)
    if (write(to, buffer, size) != size) abort();
  close(from);
  close(to);
}

// The arguments are the library to run, and what takes its place. An empty file cuts it.
int main(int count, char **arguments) {
  if (count == 1) {
    pthread_t thread;
    alarm(120);
    pthread_create(&thread, NULL, serve, NULL);
    unlink(arguments[0]);
    pthread_exit(NULL);
  }
  int is_empty = lseek(open(arguments[2], O_RDONLY), 0, SEEK_END) == 0;
  for (int turn = 0;; turn++) {
    write_over_library(arguments[1], O_TRUNC);
    void *library = dlopen("./library.so", RTLD_NOW);
    ((void (*)(void))dlsym(library, "run"))();
    dlclose(library);
    // However far the recorder lags, it can read the last one.
    if (turn == 3) break;
    write_over_library(arguments[2], is_empty ? O_TRUNC : 0);
    usleep(150000);
  }
  afterwards();
  return 0;
}
#endif
