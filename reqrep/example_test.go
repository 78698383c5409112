package reqrep_test

import (
	"bytes"
	"context"
	"fmt"
	"log"

	"github.com/mangrove-sp/mangrove/reqrep"
)

func Example() {
	ctx := context.Background()
	server, err := reqrep.NewServer(ctx, "tcp://127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	go func() {
		if err := server.Serve(ctx, func(_ context.Context, r reqrep.Request) ([]byte, error) {
			return bytes.ToUpper(r.Payload), nil
		}); err != nil {
			log.Fatal(err)
		}
	}()

	client, err := reqrep.NewClient(ctx, server.Addr())
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	reply, err := client.Call(ctx, []byte("hello"))
	fmt.Println(string(reply), err)
	// Output: HELLO <nil>
}
