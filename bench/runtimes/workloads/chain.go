// main, outer, middle and inner, on the first thread.
package main

import "runtime"

func init() { runtime.LockOSThread() }

//go:noinline
func inner(x int) int { return x*31 + 7 }

//go:noinline
func middle(x int) int { return inner(x) ^ inner(x+1) }

//go:noinline
func outer(x int) int {
	for i := 0; i < 1000; i++ {
		x += middle(x)
	}
	return x
}

func main() {
	println("ready")
	for x := 1; ; {
		x = outer(x)
	}
}
