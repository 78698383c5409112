// Lesson 7: services dial one collector, which relays their errors to a viewer.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/mangrove-sp/mangrove/pubsub"
)

func main() {
	ctx := context.Background()
	inward := pubsub.Config{Reverse: true, Backlog: true} // Backlog holds logs while the collector is away
	collector, err := inward.NewSubscriber(ctx, "tcp://127.0.0.1:0", "error.*")
	check(err)
	defer collector.Close()
	services := []string{"web", "db", "mail"}
	for _, name := range services {
		service, err := inward.NewPublisher(ctx, collector.Addr())
		check(err)
		check(service.Publish(ctx, "info."+name, []byte("started")))
		check(service.Publish(ctx, "error."+name, []byte("disk full")))
		check(service.Close())
	}

	// A relay is a subscriber and a publisher. Publish waits while the viewer is
	// behind, so back-pressure reaches the services.
	relay, err := pubsub.Config{Backlog: true}.NewPublisher(ctx, "tcp://127.0.0.1:0")
	check(err)
	viewer, err := pubsub.Config{UntilClose: true}.NewSubscriber(ctx, relay.Addr())
	check(err)
	defer viewer.Close()
	for range services {
		m, err := collector.Recv(ctx)
		check(err)
		check(relay.Publish(ctx, m.Topic, m.Payload))
	}
	check(relay.Close())

	for m, err := range viewer.Messages(ctx) {
		check(err)
		fmt.Printf("%s: %s\n", m.Topic, m.Payload)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
