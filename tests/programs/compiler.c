// Stands in for a JIT compiler: it copies a loop to a fixed address, names it, and runs it.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CODE ((char *)0x10000000)
#define CODE_SIZE 256

// It needs no relocation.
__attribute__((noipa)) void count_down(long count) {
  while (count-- > 0) __asm__ volatile("");
}

static void compile(void) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  if (mmap(CODE, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, flags, -1, 0) != CODE) exit(1);
  memcpy(CODE, (const void *)count_down, CODE_SIZE);
  __builtin___clear_cache(CODE, CODE + CODE_SIZE);
}

// The thread takes the name too, so that each sample shows which name is right.
static void run(const char *name) {
  prctl(PR_SET_NAME, name);
  for (clock_t end = clock() + CLOCKS_PER_SEC / 5; clock() < end;) ((void (*)(long))CODE)(1000000);
}

static void append_to_map(const char *name) {
  char path[64];
  snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
  FILE *map = fopen(path, "a");
  if (!map) exit(1);
  fprintf(map, "%lx %x %s\n", (unsigned long)CODE, CODE_SIZE, name);
  fclose(map);
}

static int start_jitdump(void) {
  char path[64];
  snprintf(path, sizeof path, "jit-%d.dump", getpid());
  int dump = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);
  uint32_t header[10] = {0x4a695444, 1, sizeof header, 0, 0, getpid()};
  if (write(dump, header, sizeof header) < 0) exit(1);
  mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, dump, 0);
  return dump;
}

static void append_to_jitdump(int dump, uint64_t index, const char *name) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  uint32_t header[2] = {0, 56 + strlen(name) + 1 + CODE_SIZE};
  uint64_t time = now.tv_sec * 1000000000ull + now.tv_nsec;
  uint64_t fields[6] = {time, 0, (uintptr_t)CODE, (uintptr_t)CODE, CODE_SIZE, index};
  if (write(dump, header, sizeof header) < 0 || write(dump, fields, sizeof fields) < 0 ||
      write(dump, name, strlen(name) + 1) < 0 || write(dump, CODE, CODE_SIZE) < 0)
    exit(1);
}

// Waits until the test has seen what it waits for.
static void await_line(void) {
  for (char byte = 0; byte != '\n' && read(0, &byte, 1) == 1;) {}
}

int main(int count, char **arguments) {
  const char *mode = arguments[1];
  if (!strcmp(mode, "jitdump")) {
    compile();
    int dump = start_jitdump();
    for (int index = 2; index < count; index++) {
      append_to_jitdump(dump, index, arguments[index]);
      run(arguments[index]);
    }
    await_line();
  } else if (!strcmp(mode, "same-pid")) {
    pid_t pid = 0;
    for (int index = 2; index < count; index++) {
      struct clone_args same = {.exit_signal = SIGCHLD, .set_tid = (uintptr_t)&pid, .set_tid_size = 1};
      pid = pid ? syscall(SYS_clone3, &same, sizeof same) : fork();
      if (pid < 0) return 77;
      if (!pid) {
        compile();
        if (strcmp(arguments[index], "silent")) append_to_map(arguments[index]);
        run(arguments[index]);
        await_line();
        return 0;
      }
      wait(NULL);
    }
  } else {
    compile();
    run("silent");
    await_line();
  }
}
