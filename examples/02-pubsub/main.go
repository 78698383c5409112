// Lesson 2: one publisher, and two subscribers that both get everything.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/mangrove-sp/mangrove/pubsub"
)

func main() {
	ctx := context.Background()
	pub, err := pubsub.NewPublisher(ctx, "tcp://127.0.0.1:0")
	check(err)
	var subs [2]*pubsub.Subscriber
	for i := range subs {
		// UntilClose ends the loop below when the publisher has left.
		subs[i], err = pubsub.Config{UntilClose: true}.NewSubscriber(ctx, pub.Addr())
		check(err)
	}

	check(pub.WaitSubscribers(ctx, len(subs)))
	check(pub.Publish(ctx, "Weather", []byte("sunny")))
	check(pub.Publish(ctx, "Finance", []byte("up")))
	check(pub.Close())

	for i, sub := range subs {
		for m, err := range sub.Messages(ctx) {
			check(err)
			fmt.Printf("subscriber %d: %s is %s\n", i+1, m.Topic, m.Payload)
		}
		check(sub.Close())
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
