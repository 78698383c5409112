// Lesson 17: equal replicas tell each other what to drop from their caches.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/mangrove-sp/mangrove/pubsub"
)

type replica struct {
	name string
	pub  *pubsub.Publisher
	sub  *pubsub.Subscriber
}

func main() {
	ctx := context.Background()
	var fleet []replica
	for _, name := range []string{"a", "b", "c"} {
		cfg := pubsub.Config{Name: name}
		pub, err := cfg.NewPublisher(ctx, "tcp://127.0.0.1:0")
		check(err)
		sub, err := cfg.NewSubscriber(ctx, "") // it knows no peer yet
		check(err)
		fleet = append(fleet, replica{name, pub, sub})
	}
	// Each dials the whole list, itself too, as DialAll would with the fleet's name.
	for _, r := range fleet {
		for _, other := range fleet {
			check(r.sub.Dial(ctx, other.pub.Addr()))
		}
	}
	invalidate(ctx, fleet, "user/7")

	retired, fleet := fleet[2], fleet[:2]
	check(errors.Join(retired.pub.Close(), retired.sub.Close()))
	for _, r := range fleet {
		check(r.sub.Remove(ctx, retired.pub.Addr()))
	}
	fmt.Printf("c has retired, and a dials %d addresses\n", len(fleet[0].sub.Addrs()))
	invalidate(ctx, fleet, "user/8")
	for _, r := range fleet {
		check(errors.Join(r.pub.Close(), r.sub.Close()))
	}
}

// invalidate has the first replica change a key, and shows what each one makes of the news.
func invalidate(ctx context.Context, fleet []replica, key string) {
	check(errors.Join(fleet[0].pub.WaitSubscribers(ctx, len(fleet)), fleet[0].pub.Publish(ctx, key, nil)))
	for _, r := range fleet {
		switch m, err := r.sub.Recv(ctx); {
		case errors.Is(err, pubsub.ErrGap):
			fmt.Printf("%s drops its whole cache\n", r.name)
		case err != nil:
			log.Fatal(err)
		case m.Peer.Name == r.name:
			fmt.Printf("%s ignores its own %s\n", r.name, m.Topic)
		default:
			fmt.Printf("%s drops %s, as %s says\n", r.name, m.Topic, m.Peer.Name)
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
