package redis_test

import (
	"context"
	"fmt"
	"log"

	goredis "github.com/redis/go-redis/v9"

	"github.com/mangrove-sp/mangrove/pubsub"
	"github.com/mangrove-sp/mangrove/pubsub/redis"
)

func Example() {
	ctx := context.Background()
	cfg := pubsub.Config{Engine: redis.Engine{}}
	pub, err := cfg.NewPublisher(ctx, "redis://localhost:6379")
	check(err)
	check(pub.Publish(ctx, "Weather", []byte("sunny"))) // redis-cli SUBSCRIBE Weather shows it
	check(pub.Close())
}

func Example_cluster() {
	ctx := context.Background()
	client := goredis.NewClusterClient(&goredis.ClusterOptions{Addrs: []string{"localhost:7000", "localhost:7001"}})
	defer client.Close()
	sub, err := pubsub.Config{Engine: redis.Engine{Client: client}}.NewSubscriber(ctx, "", "Weather*")
	check(err)
	defer sub.Close()
	m, err := sub.Recv(ctx)
	check(err)
	fmt.Printf("%s: %s\n", m.Topic, m.Payload)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
