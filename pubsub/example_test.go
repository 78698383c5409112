package pubsub_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/mangrove-sp/mangrove/pubsub"
)

func Example() {
	ctx := context.Background()
	pub, err := pubsub.NewPublisher(ctx, "tcp://127.0.0.1:0")
	check(err)
	sub, err := pubsub.NewSubscriber(ctx, pub.Addr(), "Weather*")
	check(err)
	defer sub.Close()

	check(pub.WaitSubscribers(ctx, 1))
	check(pub.Publish(ctx, "Finance", []byte("up")))
	check(pub.Publish(ctx, "Weather.Oslo", []byte("snow")))
	m, err := sub.Recv(ctx)
	check(err)
	fmt.Printf("%s: %s\n", m.Topic, m.Payload)
	check(pub.Close())
	// Output: Weather.Oslo: snow
}

func ExampleSubscriber_Messages() {
	ctx := context.Background()
	sub, err := pubsub.Config{UntilClose: true}.NewSubscriber(ctx, "mem://example")
	check(err)
	defer sub.Close()
	pub, err := pubsub.NewPublisher(ctx, "mem://example")
	check(err)
	check(pub.Publish(ctx, "t", []byte("the last before the break")))
	check(pub.BreakLinks(ctx))
	check(pub.Close())

	for m, err := range sub.Messages(ctx) {
		if errors.Is(err, pubsub.ErrGap) {
			fmt.Println("messages may be missing here")
			continue
		}
		check(err)
		fmt.Printf("%s\n", m.Payload)
	}
	// Output:
	// the last before the break
	// messages may be missing here
}

func ExampleConfig_retain() {
	ctx := context.Background()
	pub, err := pubsub.Config{Retain: true}.NewPublisher(ctx, "mem://prices")
	check(err)
	check(pub.Publish(ctx, "gold", []byte("100")))
	check(pub.Publish(ctx, "gold", []byte("101")))

	late, err := pubsub.NewSubscriber(ctx, "mem://prices")
	check(err)
	defer late.Close()
	m, err := late.Recv(ctx)
	check(err)
	fmt.Printf("%s is at %s\n", m.Topic, m.Payload)
	check(pub.Close())
	// Output: gold is at 101
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExamplePublisher_PublishBatch() {
	ctx := context.Background()
	pub, err := pubsub.NewPublisher(ctx, "mem://batches")
	check(err)
	sub, err := pubsub.NewSubscriber(ctx, "mem://batches", "md.fx.*")
	check(err)
	defer sub.Close()
	check(pub.PublishBatch(ctx, []pubsub.Message{
		{Topic: "md.fx.EURUSD", Payload: []byte("1.08")},
		{Topic: "md.eq.SAP", Payload: []byte("231")},
		{Topic: "md.fx.USDJPY", Payload: []byte("151")},
	}))
	check(pub.Close())

	batch := make([]pubsub.Message, 100)
	n, err := sub.RecvBatch(ctx, batch)
	check(err)
	for _, m := range batch[:n] {
		fmt.Printf("%d %s %s\n", m.Seq, m.Topic, m.Payload)
	}
	// Output:
	// 1 md.fx.EURUSD 1.08
	// 3 md.fx.USDJPY 151
}
