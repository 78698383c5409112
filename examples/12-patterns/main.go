// Lesson 12: mangos's other patterns, on Mangrove's buffered streams.
package main

import (
	"fmt"
	"log"

	"go.nanomsg.org/mangos/v3"
	"go.nanomsg.org/mangos/v3/protocol/bus"
	"go.nanomsg.org/mangos/v3/protocol/respondent"
	"go.nanomsg.org/mangos/v3/protocol/surveyor"

	"github.com/mangrove-sp/mangrove/transport"
)

func main() {
	transport.Install() // all that is not plain mangos

	exchange("survey", surveyor.NewSocket, respondent.NewSocket, "who is there?", "me")
	exchange("bus", bus.NewSocket, bus.NewSocket, "hello, all", "hello")
}

func exchange(name string, newFirst, newSecond func() (mangos.Socket, error), text, answer string) {
	first, err := newFirst()
	check(err)
	defer first.Close()
	second, err := newSecond()
	check(err)
	defer second.Close()

	listener, err := second.NewListener("tcp://127.0.0.1:0", nil)
	check(err)
	check(listener.Listen())
	// A stock socket may discard what it sends with no peer. Dial returns once
	// the dialler has one, so the dialler speaks first.
	check(first.Dial(listener.Address()))

	fmt.Printf("%-7s %q, answered with %q\n", name, pass(first, second, text), pass(second, first, answer))
}

func pass(from, to mangos.Socket, text string) []byte {
	check(from.Send([]byte(text)))
	got, err := to.Recv()
	check(err)
	return got
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
