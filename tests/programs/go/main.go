// Samples itself as ../probe.c does: once in the first goroutine, and once in another.
package main

import (
	"os"
	"runtime"
	"strconv"
	"unsafe"
)

// The stack pointer and the program counter of its caller.
func position() (sp, pc uintptr)

var stack [2048]byte

//go:noinline
func leaf() {
	sp, pc := position()
	stack = *(*[len(stack)]byte)(unsafe.Pointer(sp))
	report(sp, pc)
}

func report(sp, pc uintptr) {
	maps, _ := os.ReadFile("/proc/self/maps")
	text := []byte("map ")
	for _, character := range maps {
		text = append(text, character)
		if character == '\n' {
			text = append(text, "map "...)
		}
	}
	text = append(text[:len(text)-len("map ")], "registers"...)
	registers, spSlot := make([]uintptr, 24), 7
	if runtime.GOARCH == "arm64" {
		registers, spSlot = make([]uintptr, 33), 31
	}
	registers[spSlot], registers[spSlot+1] = sp, pc
	for _, value := range registers {
		text = strconv.AppendUint(append(text, ' '), uint64(value), 16)
	}
	text = append(text, "\nstack "...)
	for _, value := range stack {
		text = append(text, "0123456789abcdef"[value>>4], "0123456789abcdef"[value&15])
	}
	os.Stdout.Write(append(text, '\n'))
}

func inlined() {
	leaf() // line in inlined
}

//go:noinline
func outer() {
	inlined() // line in outer
}

func other(done chan bool) {
	outer()
	done <- true
}

func main() {
	outer()
	done := make(chan bool)
	go func() { other(done) }()
	<-done
}
