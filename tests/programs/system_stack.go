// system_stack MODE: dies on Go's system stack, in a call to C, a panic, a fatal error or a stack overflow.
package main

// #include <stdlib.h>
// __attribute__((noinline)) void own_foreign(void) { abort(); }
import "C"

import (
	"os"
	"runtime/debug"
	"sync"
)

//go:noinline
func recurse(depth int) int { return recurse(depth+1) + 1 }

//go:noinline
func fail(mode string) {
	switch mode {
	case "cgo":
		C.own_foreign()
	case "overflow":
		debug.SetMaxStack(64 << 10)
		recurse(0)
	case "panic":
		panic("no row for " + mode)
	default:
		new(sync.Mutex).Unlock()
	}
}

func main() {
	debug.SetTraceback("crash")
	fail(os.Args[1])
}
