/* The shared library that walk.c calls through its PLT. */

int library_data;

int library_leaf(int x) { return x + library_data; }

int library_apply(int (*function)(int), int x) { return function(x) + library_leaf(x); }

#ifdef INTERPRETER
/* The entry point, where qemu takes this file for the dynamic loader. */
void never_run(void) {}
#endif

#ifdef EXIDX
/* `.ARM.exidx` refers to these, although nothing throws. */
void __aeabi_unwind_cpp_pr0(void) {}
void __aeabi_unwind_cpp_pr1(void) {}
#endif
