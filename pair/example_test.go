package pair_test

import (
	"context"
	"fmt"
	"log"

	"github.com/mangrove-sp/mangrove/pair"
)

func Example() {
	ctx := context.Background()
	server, err := pair.Listen(ctx, "tcp://127.0.0.1:0")
	check(err)
	defer server.Close()
	client, err := pair.Dial(ctx, server.Addr())
	check(err)

	// The message waits for the link, and Close for the message.
	check(client.Send(ctx, []byte("hello")))
	check(client.Close())

	text, err := server.Recv(ctx)
	check(err)
	fmt.Printf("%s\n", text)
	// Output: hello
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
