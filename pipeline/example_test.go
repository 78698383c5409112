package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/mangrove-sp/mangrove/pipeline"
)

func Example() {
	ctx := context.Background()
	producer, err := pipeline.NewProducer(ctx, "tcp://127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	worker, err := pipeline.NewWorker(ctx, producer.Addr())
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		if err := errors.Join(producer.Send(ctx, []byte("photo 7")), producer.Close(), worker.Close()); err != nil {
			log.Fatal(err)
		}
	}()
	err = worker.Serve(ctx, func(_ context.Context, job pipeline.Job) error {
		fmt.Printf("resizing %s\n", job.Payload)
		return nil
	})
	fmt.Println(err)
	// Output:
	// resizing photo 7
	// <nil>
}
