// callback: aborts in a Go function that C has called back.
package main

// extern void visit(void);
// __attribute__((noinline)) static void own_walk(void) { visit(); __asm__(""); }
import "C"

import "syscall"

//export visit
func visit() {
	pid, tid := uintptr(syscall.Getpid()), uintptr(syscall.Gettid())
	syscall.RawSyscall(syscall.SYS_TGKILL, pid, tid, uintptr(syscall.SIGABRT))
}

func main() { C.own_walk() }
