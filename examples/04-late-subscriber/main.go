// Lesson 4: a subscriber that comes late, and what a publisher can keep for it.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/mangrove-sp/mangrove/pubsub"
)

func main() {
	fmt.Println("default:", lateSubscriberGets(pubsub.Config{}))
	fmt.Println("Backlog:", lateSubscriberGets(pubsub.Config{Backlog: true}))
	fmt.Println("Retain: ", lateSubscriberGets(pubsub.Config{Retain: true}))
}

func lateSubscriberGets(cfg pubsub.Config) (got []string) {
	ctx := context.Background()
	pub, err := cfg.NewPublisher(ctx, "tcp://127.0.0.1:0")
	check(err)
	check(pub.Publish(ctx, "price", []byte("1"))) // nobody is connected
	check(pub.Publish(ctx, "price", []byte("2")))

	sub, err := pubsub.Config{UntilClose: true}.NewSubscriber(ctx, pub.Addr())
	check(err)
	defer sub.Close()
	check(pub.WaitSubscribers(ctx, 1))
	check(pub.Publish(ctx, "price", []byte("3")))
	check(pub.Close())

	for m, err := range sub.Messages(ctx) {
		check(err)
		got = append(got, string(m.Payload))
	}
	return got
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
