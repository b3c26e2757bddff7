// goroutines: leaves goroutines waiting in several ways, prints a line, and reads its input. It
// panics if that is not empty.
package main

import (
	"bytes"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"time"
)

//go:noinline
func receive(never chan int) { <-never }

//go:noinline
func lock(held *sync.Mutex) { held.Lock() }

//go:noinline
func sleep() { time.Sleep(time.Hour) }

//go:noinline
func finish() {}

// The first goroutine ends, so that its g is given another id.
func main() {
	go func() {
		time.Sleep(10 * time.Millisecond)
		run()
	}()
	runtime.Goexit()
}

func run() {
	debug.SetTraceback("crash")
	var held sync.Mutex
	held.Lock()
	never := make(chan int)
	for n := 0; n < 300; n++ {
		go receive(never)
	}
	go lock(&held)
	go sleep()
	go finish()
	for text := make([]byte, 1<<20); bytes.Contains(text[:runtime.Stack(text, true)], []byte("[runnable]")); {
		time.Sleep(time.Millisecond)
	}
	time.Sleep(50 * time.Millisecond)
	os.Stdout.WriteString("\n")
	if size, _ := os.Stdin.Read(make([]byte, 1)); size > 0 {
		panic("asked to")
	}
	os.Exit(0)
}
