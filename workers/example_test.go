package workers_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync/atomic"

	"github.com/mangrove-sp/mangrove/pubsub"
	"github.com/mangrove-sp/mangrove/workers"
)

func Example() {
	ctx := context.Background()
	var sum atomic.Int64
	pool := workers.New(ctx, workers.Config[int64]{Workers: 4}, func(_ context.Context, n int64) error {
		sum.Add(n)
		return nil
	})
	for n := range int64(100) {
		check(pool.Submit(ctx, n+1))
	}
	check(pool.Close())
	fmt.Println(sum.Load())
	// Output: 5050
}

func Example_subscriber() {
	ctx := context.Background()
	sub := feed(ctx, "orders", "orders")
	defer sub.Close()

	byTopic := workers.Config[pubsub.Message]{Key: func(m pubsub.Message) string { return m.Topic }}
	pool := workers.New(ctx, byTopic, func(_ context.Context, m pubsub.Message) error {
		fmt.Println("one of the", m.Topic)
		return nil
	})
	for m, err := range sub.Messages(ctx) {
		check(err)
		check(pool.Submit(ctx, m))
	}
	check(pool.Close())
	// Output:
	// one of the orders
	// one of the orders
}

// feed returns a subscriber that has some messages to read, and then ends.
func feed(ctx context.Context, topics ...string) *pubsub.Subscriber {
	sub, err := pubsub.Config{UntilClose: true}.NewSubscriber(ctx, "mem://example")
	check(err)
	pub, err := pubsub.NewPublisher(ctx, "mem://example")
	check(errors.Join(err, pub.PublishTopics(ctx, topics, nil), pub.Close()))
	return sub
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
