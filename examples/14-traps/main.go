// Lesson 14: three traps of Go in message loops.
package main

import (
	"fmt"
	"runtime"
	"strconv"
	"sync"
)

var inbox = []string{"a", "b", "c"}

func main() {
	capturedVariable()
	hiddenVariable()
	goroutinePerMessage()
}

func capturedVariable() {
	var own, shared []func() string
	for _, m := range inbox { // since Go 1.22, a new m each time round
		own = append(own, func() string { return m })
	}
	var m string // declared outside the loop, so there is still only one
	for _, m = range inbox {
		shared = append(shared, func() string { return m })
	}
	fmt.Println("declared by the loop:", own[0](), own[1](), own[2]())
	fmt.Println("declared outside it: ", shared[0](), shared[1](), shared[2]())
}

func hiddenVariable() {
	var err error
	for _, m := range inbox {
		_, err := strconv.Atoi(m) // := makes a second err
		if err != nil {
			break
		}
	}
	fmt.Println("the outer err is still", err)
}

func goroutinePerMessage() {
	database := make(chan struct{}) // it is stuck for now
	var handlers sync.WaitGroup
	for range 20_000 {
		handlers.Go(func() { <-database }) // go never waits, so nothing pushes back
	}
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	fmt.Printf("20000 waiting handlers hold %d MiB of stack\n", m.StackInuse>>20)
	close(database)
	handlers.Wait()
}
