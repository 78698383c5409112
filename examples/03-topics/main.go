// Lesson 3: a pattern is one topic exactly, unless it ends in a star.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/mangrove-sp/mangrove/pubsub"
)

func main() {
	topics := []string{"Weather", "Weather.Oslo", "Weatherproofing", "Finance"}
	for _, pattern := range []string{"Weather", "Weather*", "Weather.*", "*"} {
		fmt.Printf("%-10s %v\n", pattern, matching(pattern, topics))
	}
}

func matching(pattern string, topics []string) (got []string) {
	ctx := context.Background()
	pub, err := pubsub.NewPublisher(ctx, "tcp://127.0.0.1:0")
	check(err)
	sub, err := pubsub.Config{UntilClose: true}.NewSubscriber(ctx, pub.Addr(), pattern)
	check(err)
	defer sub.Close()

	check(pub.WaitSubscribers(ctx, 1))
	check(pub.PublishTopics(ctx, topics, []byte("news")))
	check(pub.Close())
	for m, err := range sub.Messages(ctx) {
		check(err)
		got = append(got, m.Topic)
	}
	return got
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
