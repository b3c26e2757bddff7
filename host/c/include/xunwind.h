/*
 * xunwind: right call stacks of any architecture. Link with `pkg-config --cflags --libs xunwind`.
 *
 * - A function that fails returns NULL or false. xunwind_error_code() and xunwind_error_message()
 *   then say why, for the calling thread.
 * - A result that is not const is yours, and has a function that frees it. Freeing NULL does nothing.
 *   A const result belongs to its handle, and is valid until the next call with that handle.
 * - Set `type_size` to the size of each structure that you fill in, and leave unused fields zero.
 *   Later versions may then add fields. The structures that you get grow into their `reserved` fields.
 * - A handle may move between threads, but only one may use it at a time.
 * - Only xunwind_context_copy() is async-signal-safe.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */

#ifndef XUNWIND_H
#define XUNWIND_H

/* Generated from the Rust sources by `cargo xtask header`. Do not edit. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/**
 * Look up source lines.
 */
#define XUNWIND_SOURCE_LINES 1

/**
 * Do not look up inlined frames.
 */
#define XUNWIND_NO_INLINE 2

/**
 * Leave C++ and Rust names mangled.
 */
#define XUNWIND_NO_DEMANGLE 4

/**
 * Read no registry, and load no plugin that is not linked in.
 */
#define XUNWIND_BUILT_IN_PLUGINS 8

/**
 * The sample's ABI word is `PERF_SAMPLE_REGS_ABI_64`.
 */
#define XUNWIND_SAMPLE_64_BIT 1

/**
 * The sample landed in the kernel, which does not save all registers on entry.
 */
#define XUNWIND_SAMPLE_IN_KERNEL 2

/**
 * What sort of thing went wrong. Later versions may add codes.
 */
typedef enum xunwind_error {
  /**
   * No call has failed on this thread.
   */
  XUNWIND_OK = 0,
  /**
   * A file, a folder or a process does not exist.
   */
  XUNWIND_ERROR_NOT_FOUND = 1,
  /**
   * The system refused to read a file or a process, or failed to.
   */
  XUNWIND_ERROR_IO = 2,
  /**
   * A file is not what it should be, or is damaged.
   */
  XUNWIND_ERROR_INVALID_DATA = 3,
  /**
   * An argument or an option makes no sense.
   */
  XUNWIND_ERROR_INVALID_INPUT = 4,
  /**
   * A binary is another build than the one that was asked for.
   */
  XUNWIND_ERROR_BUILD_ID_DIFFERS = 5,
  /**
   * No plugin serves the architecture.
   */
  XUNWIND_ERROR_PLUGIN_MISSING = 6,
  /**
   * A registry or a plugin's library cannot be used.
   */
  XUNWIND_ERROR_PLUGIN_UNUSABLE = 7,
  /**
   * xunwind has a bug. Free the handle that was in use.
   */
  XUNWIND_ERROR_INTERNAL = 8,
  /**
   * Only the message can say what it was.
   */
  XUNWIND_ERROR_OTHER = 9,
} xunwind_error;

/**
 * Knows the `ucontext_t` of the machine that we run on. Any number of handlers may use it at once.
 */
typedef struct xunwind_context_reader xunwind_context_reader;

/**
 * A perf recording.
 */
typedef struct xunwind_recording xunwind_recording;

/**
 * Names addresses in the binaries of any architecture, and keeps what it has read. Unlike the other
 * handles, it may be used by several threads at once.
 */
typedef struct xunwind_symbolizer xunwind_symbolizer;

/**
 * Unwinds samples of one machine's processes. What it learns about a binary serves all of them.
 */
typedef struct xunwind_unwinder xunwind_unwinder;

/**
 * Where files are found, and how much is worked out. A zero field, or NULL for the whole structure,
 * gives the default.
 */
typedef struct xunwind_options {
  /**
   * `sizeof(xunwind_options)`.
   */
  size_t type_size;
  /**
   * `XUNWIND_SOURCE_LINES` and the like, joined with `|`.
   */
  size_t flags;
  /**
   * Stacks end at this many frames, not counting inlined ones.
   */
  size_t max_stack;
  /**
   * A folder that holds the recorded machine's files.
   */
  const char *symfs;
  /**
   * A build-id cache to use instead of `~/.debug`.
   */
  const char *buildid_dir;
  /**
   * A folder of binaries and debug files in any layout, which are matched by build id.
   */
  const char *binaries;
  /**
   * The program of a core file that does not name it.
   */
  const char *exe;
  /**
   * The only registry to take plugins from.
   */
  const char *registry;
} xunwind_options;

/**
 * One of the functions that are running at an address, and where in it.
 */
typedef struct xunwind_scope {
  /**
   * NULL if neither a symbol nor the debug information names it.
   */
  const char *name;
  /**
   * The source file. NULL if it is unknown, or without `XUNWIND_SOURCE_LINES`.
   */
  const char *file;
  /**
   * The line in that file, from 1.
   */
  uint32_t line;
  uint32_t reserved[5];
} xunwind_scope;

/**
 * A place in a module.
 */
typedef struct xunwind_location {
  /**
   * The module's path, or a name such as `[vdso]` or `[unknown]`.
   */
  const char *module;
  /**
   * The module's GNU build id, or NULL.
   */
  const uint8_t *build_id;
  size_t build_id_size;
  /**
   * The address as the binary states it. Without the binary, it is the offset in the module.
   */
  uint64_t address;
  /**
   * How far that is into the function, or -1 if the function's start is unknown.
   */
  int64_t function_offset;
  /**
   * The function that the frame belongs to.
   */
  struct xunwind_scope function;
  /**
   * The functions that were inlined into it here, innermost first.
   */
  const struct xunwind_scope *inlined;
  size_t inlined_count;
  /**
   * Whether the module is part of the kernel.
   */
  bool is_kernel;
  uint8_t reserved[31];
} xunwind_location;

/**
 * One real frame, or a function that left by a tail call.
 */
typedef struct xunwind_frame {
  /**
   * The address in the process. For a caller, it is the return address.
   */
  uint64_t address;
  /**
   * 0 if the frame is from a recorded chain.
   */
  uint64_t stack_pointer;
  /**
   * What is there. For a caller, it describes the call.
   */
  const struct xunwind_location *location;
  /**
   * How the frame was found, such as `cfi` or `signal-frame`. These names do not change.
   */
  const char *origin;
  uint64_t reserved[2];
} xunwind_frame;

/**
 * Why a stack ends where it does. It is valid for as long as the library is loaded.
 */
typedef struct xunwind_stop {
  /**
   * A name that does not change, such as `root` or `dump-exhausted`.
   */
  const char *name;
  /**
   * The same in words.
   */
  const char *message;
  /**
   * Whether frames are known to be missing.
   */
  bool is_incomplete;
  uint8_t reserved[15];
} xunwind_stop;

/**
 * A call stack.
 */
typedef struct xunwind_stack {
  /**
   * Innermost first.
   */
  const struct xunwind_frame *frames;
  size_t frame_count;
  struct xunwind_stop stop;
  uint64_t reserved[2];
} xunwind_stack;

/**
 * A sample of a recording, or a thread of a core or a process.
 */
typedef struct xunwind_sample {
  /**
   * The event's name. The periods of different events must not be summed.
   */
  const char *event;
  /**
   * The thread's name.
   */
  const char *comm;
  uint32_t pid;
  uint32_t tid;
  /**
   * The processor, or -1 if it was not recorded.
   */
  int64_t cpu;
  /**
   * In nanoseconds on the recording's clock, or 0 if it was not recorded.
   */
  uint64_t time;
  /**
   * How much of the event the sample stands for.
   */
  uint64_t period;
  /**
   * The kernel's frames, then the process's.
   */
  struct xunwind_stack stack;
  uint64_t reserved[4];
} xunwind_sample;

/**
 * The threads of a process or a core.
 */
typedef struct xunwind_threads {
  /**
   * The thread that took the signal comes first, or else the main thread.
   */
  const struct xunwind_sample *threads;
  size_t thread_count;
  /**
   * Lines about trouble that has shortened stacks. NULL follows the last.
   */
  const char *const *warnings;
  /**
   * The signal that a core was dumped for, and its address, in words. NULL if there is none.
   */
  const char *signal_message;
  /**
   * That signal as the core's architecture numbers it, or 0.
   */
  uint32_t signal;
  uint32_t reserved[9];
} xunwind_threads;

/**
 * Executable memory in a process, as `/proc/PID/maps` or an MMAP record gives it.
 */
typedef struct xunwind_mapping {
  /**
   * `sizeof(xunwind_mapping)`.
   */
  size_t type_size;
  /**
   * The file that is mapped.
   */
  const char *path;
  /**
   * The first address.
   */
  uint64_t start;
  /**
   * The address after the last.
   */
  uint64_t end;
  /**
   * The offset in the file of the first byte.
   */
  uint64_t offset;
  /**
   * If this is given, only a file with this build id will be used.
   */
  const uint8_t *build_id;
  size_t build_id_size;
  /**
   * The ELF image itself, for one that is no file, such as the vdso. It is copied.
   */
  const uint8_t *image;
  size_t image_size;
} xunwind_mapping;

/**
 * What `PERF_SAMPLE_REGS_USER` and `PERF_SAMPLE_STACK_USER` put in a sample.
 */
typedef struct xunwind_perf_sample {
  /**
   * `sizeof(xunwind_perf_sample)`.
   */
  size_t type_size;
  /**
   * One value for each bit of the mask, lowest first.
   */
  const uint64_t *registers;
  /**
   * The `sample_regs_user` that was asked for.
   */
  uint64_t mask;
  /**
   * The stack dump.
   */
  const void *stack;
  /**
   * How many of its bytes are valid: the sample's `dyn_size`.
   */
  size_t stack_size;
  /**
   * The sampled process.
   */
  uint32_t pid;
  /**
   * `XUNWIND_SAMPLE_64_BIT` and `XUNWIND_SAMPLE_IN_KERNEL`, joined with `|`.
   */
  uint32_t flags;
} xunwind_perf_sample;

/**
 * A call stack without names.
 */
typedef struct xunwind_addresses {
  /**
   * In the process, innermost first. For a caller, it is the return address.
   */
  const uint64_t *addresses;
  size_t count;
  struct xunwind_stop stop;
  uint64_t reserved[2];
} xunwind_addresses;

/**
 * What `xunwind_symbolize` needs to name a frame later, on any machine.
 */
typedef struct xunwind_raw_frame {
  /**
   * The path that its module was mapped with, or a name such as `[vdso]` or `[unknown]`.
   */
  const char *module;
  /**
   * That module's GNU build id, or NULL.
   */
  const uint8_t *build_id;
  size_t build_id_size;
  /**
   * The offset in the module's file. For a caller, it is inside the call.
   */
  uint64_t file_offset;
  uint64_t reserved[4];
} xunwind_raw_frame;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Makes a reader. Call it before the signal comes.
 */
struct xunwind_context_reader *xunwind_context_reader_new(const struct xunwind_options *options);

/**
 * Copies the interrupted thread's registers into `buffer`, with as much of its stack as fits, and
 * returns the size of the copy. `context` is the third argument of a handler with `SA_SIGINFO`.
 *
 * It is async-signal-safe, so it sets no error. It returns 0 if a pointer is NULL, or if not even the
 * registers fit. They take less than 1 KiB.
 */
size_t xunwind_context_copy(const struct xunwind_context_reader *reader,
                            const void *context,
                            void *buffer,
                            size_t size);

/**
 * Frees a reader that no handler can use any more.
 */
void xunwind_context_reader_free(struct xunwind_context_reader *reader);

/**
 * The code of the last call that failed on this thread.
 */
enum xunwind_error xunwind_error_code(void);

/**
 * Its message, which is one line. It is valid until another call fails on this thread.
 */
const char *xunwind_error_message(void);

/**
 * Opens a perf.data file or directory of any architecture.
 */
struct xunwind_recording *xunwind_recording_open(const char *path,
                                                 const struct xunwind_options *options);

/**
 * Sets `*sample` to the next sample in time order, or to NULL after the last. It returns false only
 * for an error. Damage is no error: it yields every whole sample, and leaves a warning.
 */
bool xunwind_recording_next(struct xunwind_recording *recording,
                            const struct xunwind_sample **sample);

/**
 * Ends the reading, and gives the warnings about the samples that were read. NULL follows the last.
 */
const char *const *xunwind_recording_finish(struct xunwind_recording *recording);

/**
 * Frees a recording, finished or not.
 */
void xunwind_recording_free(struct xunwind_recording *recording);

/**
 * Makes a symbolizer that finds binaries and debug files as `options` say.
 */
struct xunwind_symbolizer *xunwind_symbolizer_new(const struct xunwind_options *options);

/**
 * What is at an offset in a module's file, as an `xunwind_raw_frame` gives them. With a build id,
 * only that build is taken, wherever it is found. `[vdso]` needs one.
 */
struct xunwind_location *xunwind_symbolize(const struct xunwind_symbolizer *symbolizer,
                                           const char *module,
                                           const uint8_t *build_id,
                                           size_t build_id_size,
                                           uint64_t file_offset);

/**
 * Frees a result of `xunwind_symbolize`.
 */
void xunwind_location_free(struct xunwind_location *location);

/**
 * Frees a symbolizer. Its results stay valid.
 */
void xunwind_symbolizer_free(struct xunwind_symbolizer *symbolizer);

/**
 * The stacks of another process, which is stopped with ptrace for a moment.
 */
struct xunwind_threads *xunwind_process_threads(uint32_t pid,
                                                const struct xunwind_options *options);

/**
 * The stacks of a core file of any architecture. It may be compressed.
 */
struct xunwind_threads *xunwind_core_threads(const char *path,
                                             const struct xunwind_options *options);

/**
 * Frees the threads, with all that they point to.
 */
void xunwind_threads_free(struct xunwind_threads *threads);

/**
 * Makes an unwinder for the machine whose `uname -m` is `arch`. You give it the mappings.
 */
struct xunwind_unwinder *xunwind_unwinder_new(const char *arch,
                                              bool big_endian,
                                              const struct xunwind_options *options);

/**
 * Makes an unwinder that follows the mappings and the vdso of a running process by itself. That may
 * be our own process. It is never stopped.
 */
struct xunwind_unwinder *xunwind_unwinder_for_process(uint32_t pid,
                                                      const struct xunwind_options *options);

/**
 * Reads the mappings of the process that it follows now, as after a `dlclose`. Otherwise they may be
 * 10 ms old.
 */
bool xunwind_unwinder_refresh(struct xunwind_unwinder *unwinder);

/**
 * The `sample_regs_user` to ask the kernel for, for 64-bit or 32-bit tasks. `minimal` gives the fewest
 * registers that unwind ordinary frames. It fails with 0 if the machine has no such tasks.
 */
uint64_t xunwind_unwinder_register_mask(const struct xunwind_unwinder *unwinder,
                                        bool is_64,
                                        bool minimal);

/**
 * Maps code into a process, over whatever was there. Map the executable first. The file is opened
 * now, so it may be replaced or deleted afterwards.
 */
bool xunwind_unwinder_map(struct xunwind_unwinder *unwinder,
                          uint32_t pid,
                          const struct xunwind_mapping *mapping);

/**
 * Takes the addresses from `start` up to `end` out of a process.
 */
bool xunwind_unwinder_unmap(struct xunwind_unwinder *unwinder,
                            uint32_t pid,
                            uint64_t start,
                            uint64_t end);

/**
 * Drops all of a process's mappings, as after an exec or an exit.
 */
bool xunwind_unwinder_forget(struct xunwind_unwinder *unwinder, uint32_t pid);

/**
 * The warnings since the last call, such as a binary of another build. NULL follows the last.
 */
const char *const *xunwind_unwinder_take_warnings(struct xunwind_unwinder *unwinder);

/**
 * Frees an unwinder, with all that it has lent.
 */
void xunwind_unwinder_free(struct xunwind_unwinder *unwinder);

/**
 * The user stack of a perf sample, with names. Trouble is no error: it shortens the stack, whose
 * `stop` says why.
 */
const struct xunwind_stack *xunwind_unwind(struct xunwind_unwinder *unwinder,
                                           const struct xunwind_perf_sample *sample);

/**
 * The same without names. It reads no debug information.
 */
const struct xunwind_addresses *xunwind_unwind_addresses(struct xunwind_unwinder *unwinder,
                                                         const struct xunwind_perf_sample *sample);

/**
 * The stack in a copy that `xunwind_context_copy` has made, with names.
 */
const struct xunwind_stack *xunwind_unwind_copy(struct xunwind_unwinder *unwinder,
                                                const void *copy,
                                                size_t size);

/**
 * The same without names.
 */
const struct xunwind_addresses *xunwind_unwind_copy_addresses(struct xunwind_unwinder *unwinder,
                                                              const void *copy,
                                                              size_t size);

/**
 * The frame with this index in the `xunwind_addresses` that the unwinder has just given. As an
 * exception, this call leaves those addresses and its own earlier results valid.
 */
const struct xunwind_raw_frame *xunwind_unwinder_raw_frame(struct xunwind_unwinder *unwinder,
                                                           size_t index);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* XUNWIND_H */
