package main

// void c_waits(void), c_calls_back(int depth), c_works(void);
import "C"

//go:noinline
func inC() {
	announced.Done()
	C.c_waits()
}

//export calledBack
func calledBack(depth C.int) {
	// The goroutine's stack grows, and so moves, under the C frames.
	recurse(20, func() {
		if depth == 0 {
			park("called-back")
		}
		C.c_calls_back(depth - 1)
	})
}

//go:noinline
func throughC() { C.c_calls_back(1) }

var chainsThroughC = []func(){inC, throughC}

func workInC() { C.c_works() }
