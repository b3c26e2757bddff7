// collected: spends its time in the garbage collector and in growing stacks, which Go does on the
// system stack.
package main

import (
	"runtime"
	"runtime/debug"
)

type tree struct{ left, right *tree }

//go:noinline
func grow(depth int) *tree {
	if depth == 0 {
		return nil
	}
	return &tree{grow(depth - 1), grow(depth - 1)}
}

//go:noinline
func descend(depth int) int {
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + 1
}

func main() {
	kept, done := grow(17), make(chan int)
	for round := 0; round < 60; round++ {
		debug.FreeOSMemory()
		for count := 0; count < 40; count++ {
			go func() { done <- descend(1000) }()
			<-done
		}
	}
	runtime.KeepAlive(kept)
}
