// Threads in known places. Usage: chains (parked | busy). Each parked one prints its callers
// as the runtime sees them.
package main

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"
)

var announced sync.WaitGroup
var sink []byte
var nowhere *int

//go:noinline
func announce(name string) {
	pcs := make([]uintptr, 64)
	frames := runtime.CallersFrames(pcs[:runtime.Callers(3, pcs)])
	text := "chain " + name
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		text += fmt.Sprintf(" %s:%d", frame.Function, frame.Line)
	}
	fmt.Println(text)
	announced.Done()
}

//go:noinline
func park(name string) {
	announce(name)
	for {
		syscall.Read(0, make([]byte, 1))
	}
}

func inlinedTwice(name string) { park(name) }

func inlinedOnce(name string) { inlinedTwice(name) }

//go:noinline
func recurse(depth int, then func()) int {
	var large [600]int
	large[depth] = depth
	if depth == 0 {
		then()
		return 0
	}
	return recurse(depth-1, then) + large[depth/2]
}

//go:noinline
func plain() {
	recurse(5, func() { inlinedOnce("plain") })
}

//go:noinline
func faulting() {
	defer func() { park("faulting") }()
	*nowhere = 1
}

// It runs on the system stack, in the vDSO and, with cgo, in C.
//go:noinline
func work() {
	for {
		sink = make([]byte, 100000)
		for i := 0; i < 100; i++ {
			time.Now()
		}
		workInC()
	}
}

//go:noinline
func worker() { recurse(2, work) }

func main() {
	switch os.Args[1] {
	case "parked":
		chains := append(chainsThroughC, plain, faulting)
		announced.Add(len(chains))
		for _, chain := range chains {
			go chain()
		}
		announced.Wait()
	case "busy":
		go worker()
	}
	fmt.Println("ready")
	syscall.Read(0, make([]byte, 1))
}
