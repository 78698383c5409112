// Lesson 10: two million claps, summed in batches and stored in Redis.
// Its argument is the address of a Redis server.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"math/rand/v2"
	"os"
	"strconv"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/mangrove-sp/mangrove/batch"
	"github.com/mangrove-sp/mangrove/pubsub"
)

const claps, articles, hash = 2_000_000, 10_000, "mangrove-lesson-claps"

func main() {
	ctx, addr := context.Background(), "localhost:6379"
	if len(os.Args) > 1 {
		addr = os.Args[1]
	}
	store := goredis.NewClient(&goredis.Options{Addr: addr})
	if err := store.Del(ctx, hash).Err(); err != nil {
		log.Fatalf("this lesson needs a redis-server at %s: %v", addr, err)
	}
	pub, err := pubsub.Config{Backlog: true}.NewPublisher(ctx, "tcp://127.0.0.1:0")
	check(err)
	sub, err := pubsub.Config{UntilClose: true}.NewSubscriber(ctx, pub.Addr())
	check(err)
	defer sub.Close()

	start, sent := time.Now(), make(chan map[string]int)
	go func() {
		want := map[string]int{}
		for range claps {
			article := strconv.Itoa(rand.IntN(articles))
			want[article]++
			check(pub.Publish(ctx, article, nil))
		}
		check(pub.Close())
		sent <- want
	}()

	sums := batch.New(ctx, batch.Config{Size: 50_000, Wait: time.Second}, func(ctx context.Context, clapped []string) error {
		counts := map[string]int64{}
		for _, article := range clapped {
			counts[article]++
		}
		pipe := store.Pipeline() // one round trip, and one command an article
		for article, n := range counts {
			pipe.HIncrBy(ctx, hash, article, n)
		}
		_, err := pipe.Exec(ctx)
		return err
	})
	for m, err := range sub.Messages(ctx) {
		check(err)
		check(sums.Add(ctx, m.Topic))
	}
	check(sums.Close()) // the last, partial batch

	totals, err := store.HGetAll(ctx, hash).Result()
	check(errors.Join(err, store.Del(ctx, hash).Err()))
	exact := maps.EqualFunc(totals, <-sent, func(got string, want int) bool { return got == strconv.Itoa(want) })
	fmt.Printf("%d claps on %d articles in %v; every total exact: %v\n", claps, len(totals), time.Since(start).Round(time.Millisecond), exact)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
