// Lesson 1: two sockets, one link, and messages both ways.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/mangrove-sp/mangrove/pair"
)

func main() {
	ctx := context.Background()
	left, err := pair.Listen(ctx, "tcp://127.0.0.1:0") // port 0 takes a free one
	check(err)
	check(left.Send(ctx, []byte("ping"))) // nobody is there yet, so it waits

	right, err := pair.Dial(ctx, left.Addr())
	check(err)
	text, err := right.Recv(ctx)
	check(err)
	fmt.Printf("right got %s\n", text)

	check(right.Send(ctx, []byte("pong")))
	text, err = left.Recv(ctx)
	check(err)
	fmt.Printf("left got %s\n", text)

	check(right.Close())
	check(left.Close())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
