// Lesson 18: jobs, one of which can never be done, on a worker that stops halfway.
package main

import (
	"context"
	"fmt"
	"log"
	"strconv"

	"github.com/mangrove-sp/mangrove/pipeline"
)

func main() {
	ctx := context.Background()
	cfg := pipeline.Config{Workers: 1, Attempts: 3, OnFailed: func(job pipeline.Job, err error) {
		fmt.Printf("gave up %q after %d attempts: %v\n", job.Payload, job.Attempt, err)
	}}
	producer, err := cfg.NewProducer(ctx, "tcp://127.0.0.1:0")
	check(err)
	for _, job := range []string{"2", "3", "4", "five"} {
		check(producer.Send(ctx, []byte(job))) // it waits in the producer until there is a worker
	}

	work(ctx, cfg, producer.Addr(), "first", "3")
	go work(ctx, cfg, producer.Addr(), "second", "")
	check(producer.Close()) // it returns when every job has ended
}

func work(ctx context.Context, cfg pipeline.Config, url, name, stopAt string) {
	worker, err := cfg.NewWorker(ctx, url)
	check(err)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	err = worker.Serve(ctx, func(ctx context.Context, job pipeline.Job) error {
		if string(job.Payload) == stopAt {
			stop() // as a signal would, in a deploy
			return ctx.Err()
		}
		n, err := strconv.Atoi(string(job.Payload))
		if err == nil {
			fmt.Printf("%s worker, attempt %d: %d squared is %d\n", name, job.Attempt, n, n*n)
		}
		return err
	})
	fmt.Printf("%s worker stopped: %v\n", name, err)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
