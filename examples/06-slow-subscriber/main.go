// Lesson 6: a subscriber that doesn't keep up makes the publisher wait, or skips.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/mangrove-sp/mangrove/pubsub"
)

func main() {
	flood("default", pubsub.Config{UntilClose: true})
	flood("Drop", pubsub.Config{UntilClose: true, Drop: true})
}

func flood(name string, cfg pubsub.Config) {
	ctx := context.Background()
	pub, err := cfg.NewPublisher(ctx, "tcp://127.0.0.1:0")
	check(err)
	sub, err := cfg.NewSubscriber(ctx, pub.Addr())
	check(err)
	defer sub.Close()
	check(pub.WaitSubscribers(ctx, 1))

	// Offer 50 MB while the subscriber reads nothing.
	accepted := 0
	for ; accepted < 5000; accepted++ {
		patience, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
		err := pub.Publish(patience, "t", make([]byte, 10_000))
		if cancel(); errors.Is(err, context.DeadlineExceeded) {
			break // the buffers are full, and this message was not accepted
		}
		check(err)
	}

	closed, got, missed := make(chan error), 0, int64(0)
	go func() { closed <- pub.Close() }()
	for _, err := range sub.Messages(ctx) {
		if gap, ok := errors.AsType[*pubsub.GapError](err); ok {
			missed += gap.Missed
			continue
		}
		check(err)
		got++
	}
	check(<-closed)
	fmt.Printf("%s: had to wait: %v; %d accepted = %d arrived + %d missed\n", name, accepted < 5000, accepted, got, missed)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
