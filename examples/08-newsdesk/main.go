// Lesson 8: a news desk that runs on any engine. Its argument is the URL.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mangrove-sp/mangrove/pubsub"
	"github.com/mangrove-sp/mangrove/pubsub/redis"
)

func main() {
	url, cfg := "mem://news", pubsub.Config{}
	if len(os.Args) > 1 {
		url = os.Args[1]
	}
	if strings.HasPrefix(url, "redis") {
		cfg.Engine = redis.Engine{}
	}
	ctx, stop := context.WithCancel(context.Background())
	pub, err := cfg.NewPublisher(ctx, url)
	check(err)
	if cfg.Engine == nil {
		url = pub.Addr() // with the port that was picked
	}

	var running, satisfied sync.WaitGroup
	readers := [][]string{{"sports", "politics"}, {"religion", "politics", "sports"}, {"art"}}
	seen := make([][]string, len(readers))
	for i, topics := range readers {
		sub, err := cfg.NewSubscriber(ctx, url, topics...)
		check(err)
		satisfied.Add(len(topics))
		running.Go(func() { seen[i] = read(ctx, sub, satisfied.Done) })
	}
	check(pub.WaitSubscribers(ctx, len(readers)))
	for i, topic := range []string{"sports", "politics", "religion", "art"} {
		running.Go(func() { report(ctx, pub, topic, time.Duration(i+1)*10*time.Millisecond) })
	}

	satisfied.Wait()
	stop() // one context ends every ticker and every reader
	running.Wait()
	check(pub.Close())
	for i, topics := range seen {
		fmt.Println("reader", i+1, "read", topics)
	}
}

func report(ctx context.Context, pub *pubsub.Publisher, topic string, every time.Duration) {
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for range ticker.C {
		err := pub.Publish(ctx, topic, []byte("a story"))
		if errors.Is(err, context.Canceled) {
			return
		}
		check(err)
	}
}

// read calls enough at each topic's third story, and returns the topics it saw.
func read(ctx context.Context, sub *pubsub.Subscriber, enough func()) []string {
	defer sub.Close()
	stories := map[string]int{}
	for m, err := range sub.Messages(ctx) {
		if errors.Is(err, context.Canceled) {
			break
		}
		check(err)
		if stories[m.Topic]++; stories[m.Topic] == 3 {
			enough()
		}
	}
	return slices.Sorted(maps.Keys(stories))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
