// Lesson 15: a worker process crashes at a job, and its successor goes on.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"time"

	"github.com/mangrove-sp/mangrove/pubsub"
)

func main() {
	ctx := context.Background()
	if len(os.Args) == 4 { // this is a child
		work(ctx, os.Args[1], os.Args[2] == "ManualAck:", os.Args[3])
		return
	}
	for _, mode := range []string{"default:", "ManualAck:"} {
		pub, err := pubsub.Config{Backlog: true}.NewPublisher(ctx, "tcp://127.0.0.1:0")
		check(err)
		for _, job := range []string{"1", "2", "3", "4", "5"} {
			check(pub.Publish(ctx, "job", []byte(job)))
		}
		closed := make(chan error)
		go func() { closed <- pub.Close() }() // it returns when every job is taken
		first, _ := exec.CommandContext(ctx, os.Args[0], pub.Addr(), mode, "3").Output()
		second, err := exec.CommandContext(ctx, os.Args[0], pub.Addr(), mode, "none").Output()
		check(err)
		check(<-closed)
		fmt.Printf("%-10s the first worker did%s, the second did%s\n", mode, first, second)
	}
}

func work(ctx context.Context, url string, manualAck bool, fatalJob string) {
	sub, err := pubsub.Config{ManualAck: manualAck, UntilClose: true}.NewSubscriber(ctx, url)
	check(err)
	defer sub.Close()
	jobs, done := make(chan pubsub.Message), make(chan struct{})
	go func() {
		defer close(done)
		for m := range jobs {
			if string(m.Payload) == fatalJob {
				time.Sleep(time.Second) // the job is under way when the process dies
				os.Exit(1)
			}
			fmt.Printf(" %s", m.Payload)
			sub.Ack(m) // it has nothing to do without ManualAck
		}
	}()
	for m, err := range sub.Messages(ctx) {
		check(err)
		jobs <- m
	}
	close(jobs)
	<-done
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
