package batch_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/mangrove-sp/mangrove/batch"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func Example_subscriber() {
	ctx := context.Background()
	sub := feed(ctx, "a", "b", "c", "d", "e")
	defer sub.Close()

	b := batch.New(ctx, batch.Config{Size: 2, Wait: time.Minute}, func(_ context.Context, topics []string) error {
		fmt.Println(topics)
		return nil
	})
	for m, err := range sub.Messages(ctx) {
		check(err)
		check(b.Add(ctx, m.Topic))
	}
	check(b.Close())
	// Output:
	// [a b]
	// [c d]
	// [e]
}

func ExampleError() {
	ctx := context.Background()
	b := batch.New(ctx, batch.Config{}, func(context.Context, []int) error { return errors.New("the database is down") })
	check(b.Add(ctx, 7))
	if failed, ok := errors.AsType[*batch.Error[int]](b.Close()); ok {
		for _, f := range failed.Failures {
			fmt.Println(f.Item, f.Err)
		}
	}
	// Output: [7] the database is down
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
