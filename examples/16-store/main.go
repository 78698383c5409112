// Lesson 16: the publisher restarts, and its stream goes on.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/mangrove-sp/mangrove/pubsub"
)

func main() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "orders")
	check(err)
	defer os.RemoveAll(dir)

	for _, store := range []string{"", dir} {
		cfg := pubsub.Config{Store: store}
		// In its first life the publisher has three orders, and billing takes one.
		pub, err := cfg.NewPublisher(ctx, "tcp://127.0.0.1:0")
		check(err)
		billing := subscribe(ctx, pub, "billing", pubsub.Start{})
		for _, order := range []string{"tea", "milk", "bread"} {
			check(pub.Publish(ctx, "order", []byte(order)))
		}
		read(ctx, billing, "tea")
		check(pub.Close())

		pub, err = cfg.NewPublisher(ctx, "tcp://127.0.0.1:0")
		check(err)
		billing, audit := subscribe(ctx, pub, "billing", pubsub.Start{}), subscribe(ctx, pub, "audit", pubsub.Oldest)
		check(errors.Join(pub.WaitSubscribers(ctx, 2), pub.Publish(ctx, "order", []byte("jam"))))
		fmt.Printf("store %-5v billing gets%s; audit gets%s\n", store != "", read(ctx, billing, "jam"), read(ctx, audit, "jam"))
		check(pub.Close())
	}
}

func subscribe(ctx context.Context, pub *pubsub.Publisher, name string, start pubsub.Start) *pubsub.Subscriber {
	sub, err := pubsub.Config{Name: name, Start: start}.NewSubscriber(ctx, pub.Addr())
	check(err)
	check(sub.WaitPublishers(ctx, 1))
	return sub
}

// read takes the orders up to the last, and closes the subscriber.
func read(ctx context.Context, sub *pubsub.Subscriber, last string) (seen string) {
	defer sub.Close()
	for m, err := range sub.Messages(ctx) {
		if errors.Is(err, pubsub.ErrGap) {
			seen += " (a gap)"
			continue
		}
		check(err)
		if seen += fmt.Sprintf(" %d:%s", m.Seq, m.Payload); string(m.Payload) == last {
			break
		}
	}
	return seen
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
