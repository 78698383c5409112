// Lesson 19: calls that time out, fail and succeed, each with its own outcome.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/mangrove-sp/mangrove/reqrep"
)

func main() {
	ctx := context.Background()
	server, err := reqrep.NewServer(ctx, "tcp://127.0.0.1:0")
	check(err)
	defer server.Close()
	go func() { check(server.Serve(ctx, nap)) }()

	client, err := reqrep.NewClient(ctx, server.Addr())
	check(err)
	defer client.Close()
	for _, request := range []string{"1h", "soon", "1ms"} {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		if reply, err := client.Call(ctx, []byte(request)); err != nil {
			fmt.Printf("%-4s error: %v\n", request, err)
		} else {
			fmt.Printf("%-4s reply: %s\n", request, reply)
		}
		cancel()
	}
}

func nap(ctx context.Context, r reqrep.Request) ([]byte, error) {
	d, err := time.ParseDuration(string(r.Payload))
	if err != nil {
		return nil, err
	}
	select {
	case <-time.After(d):
	case <-ctx.Done(): // the caller has given up
	}
	return fmt.Appendf(nil, "slept for %v", d), nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
