// Lesson 5: a publisher process that exits with Close, and one that exits without.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"time"

	"github.com/mangrove-sp/mangrove/pubsub"
)

const count = 100_000

func main() {
	ctx := context.Background()
	if len(os.Args) == 3 { // this is the child
		publish(ctx, os.Args[1], os.Args[2] == "with Close")
		return
	}
	for _, ending := range []string{"with Close", "without Close"} {
		// A sender that is gone gets StallTimeout to come back, normally ten seconds.
		cfg := pubsub.Config{Reverse: true, UntilClose: true, StallTimeout: time.Second}
		sub, err := cfg.NewSubscriber(ctx, "tcp://127.0.0.1:0")
		check(err)
		child := exec.CommandContext(ctx, os.Args[0], sub.Addr(), ending)
		check(child.Start())
		got := 0
		err = sub.Scan(ctx, func(_, _ []byte) error { got++; return nil })
		fmt.Printf("%s: %d of %d arrived; gap: %v\n", ending, got, count, errors.Is(err, pubsub.ErrGap))
		check(errors.Join(child.Wait(), sub.Close()))
	}
}

func publish(ctx context.Context, url string, closes bool) {
	pub, err := pubsub.Config{Reverse: true}.NewPublisher(ctx, url)
	check(err)
	check(pub.WaitSubscribers(ctx, 1))
	for range count {
		check(pub.Publish(ctx, "t", make([]byte, 100))) // accepted, which is not yet sent
	}
	if closes {
		check(pub.Close())
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
