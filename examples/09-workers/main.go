// Lesson 9: a pool of workers, with and without a key that keeps each topic's order.
package main

import (
	"context"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/mangrove-sp/mangrove/pubsub"
	"github.com/mangrove-sp/mangrove/workers"
)

func main() {
	fmt.Println("no key:  ", handle(nil))
	fmt.Println("by topic:", handle(func(m pubsub.Message) string { return m.Topic }))
}

func handle(key func(pubsub.Message) string) (done []string) {
	ctx := context.Background()
	cfg := pubsub.Config{UntilClose: true}
	sub, err := cfg.NewSubscriber(ctx, "mem://orders")
	check(err)
	defer sub.Close()
	pub, err := cfg.NewPublisher(ctx, "mem://orders")
	check(err)
	check(pub.Publish(ctx, "order.7", []byte("pay")))
	check(pub.Publish(ctx, "order.7", []byte("ship")))
	check(pub.Close())

	var mu sync.Mutex
	pool := workers.New(ctx, workers.Config[pubsub.Message]{Workers: 4, Key: key}, func(_ context.Context, m pubsub.Message) error {
		if string(m.Payload) == "pay" {
			time.Sleep(300 * time.Millisecond) // the bank is slow
		}
		mu.Lock()
		defer mu.Unlock()
		done = append(done, string(m.Payload))
		return nil
	})
	for m, err := range sub.Messages(ctx) {
		check(err)
		check(pool.Submit(ctx, m)) // waits while the workers are behind
	}
	check(pool.Close())
	return done
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
