/* Built without debug information. */
#include "harness.h"

struct host host;
__thread struct host host_thread;

APART void begin(long (*function)(void)) { __asm__ volatile("" : : "r"(function)); }
APART void end(void) { __asm__ volatile(""); }
APART void note(const void *address, const char *type, size_t size, size_t count) { __asm__ volatile(""); }
APART void part(const char *outer, size_t offset, const char *inner, size_t size, size_t count) { __asm__ volatile(""); }
APART long opaque(long number) { return number; }

APART void *allocate(size_t size)
{
	static _Alignas(64) char arena[1 << 18];
	static size_t used;
	void *block = arena + used;
	used += (size + 79) & ~15ul;
	return block;
}

int main(void)
{
	begin(workload);
	workload();
	end();
	return 0;
}
