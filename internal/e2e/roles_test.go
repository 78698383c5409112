//go:build unix

package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/mangrove-sp/mangrove/batch"
	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
	"github.com/mangrove-sp/mangrove/workers"
)

// The roles are programs that a test can kill. The test binary plays them.
var roles = map[string]func(args []string) error{"proxy": proxy, "workers": consume, "batch": consume, "source": source, "doomed": doomed, "sink": sink}

func play(t *testing.T, stdout io.Writer, role string, args ...string) *Process {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env, cmd.Stdout = append(os.Environ(), "ROLE="+role), stdout
	return Start(t, cmd)
}

// proxy relays from one TCP address to another.
func proxy(args []string) error {
	ln, err := new(net.ListenConfig).Listen(context.Background(), "tcp", args[0])
	for err == nil {
		var in net.Conn
		if in, err = ln.Accept(); err != nil {
			break
		}
		out, err := new(net.Dialer).DialContext(context.Background(), "tcp", args[1])
		if err != nil {
			_ = in.Close()
			continue
		}
		for _, ends := range [][2]net.Conn{{in, out}, {out, in}} {
			go func() {
				_, _ = io.Copy(ends[0], ends[1])
				_ = ends[0].Close()
			}()
		}
	}
	return err
}

// consume prints the payloads from a URL, some time after its loop has passed them on.
func consume(args []string) error {
	ctx := context.Background()
	sub, err := pubsub.Config{ManualAck: true}.NewSubscriber(ctx, args[0])
	if err != nil {
		return err
	}
	handle := func(_ context.Context, messages []pubsub.Message) error {
		time.Sleep(time.Duration(messages[0].Seq%5) * time.Millisecond)
		for _, m := range messages {
			fmt.Printf("%s\n", m.Payload)
		}
		sub.Ack(messages...)
		return nil
	}
	add := batch.New(ctx, batch.Config{Size: 17, Workers: 2}, handle).Add
	if os.Getenv("ROLE") == "workers" {
		add = workers.New(ctx, workers.Config[pubsub.Message]{Workers: 32}, func(ctx context.Context, m pubsub.Message) error {
			return handle(ctx, []pubsub.Message{m})
		}).Submit
	}
	for m, err := range sub.Messages(ctx) {
		if err = errors.Join(err, add(ctx, m)); err != nil {
			return err
		}
	}
	return nil
}

// source publishes numbered messages of mixed sizes for ever. Their numbers are their Seq.
func source(args []string) error {
	ctx := context.Background()
	pub, err := pubsub.Config{Link: Link(), Backlog: true}.NewPublisher(ctx, args[0])
	for n := 1; err == nil; n++ {
		err = pub.Publish(ctx, "n", Payload(n, MixedSize(n)))
	}
	return err
}

// sink checks what a source sends, and prints each number.
func sink(args []string) error {
	ctx := context.Background()
	sub, err := pubsub.Config{Link: Link()}.NewSubscriber(ctx, args[0])
	if err != nil {
		return err
	}
	return sub.Scan(ctx, func(_, payload []byte) error {
		n, err := Number(payload)
		if err = cmp.Or(err, Is(payload, n, MixedSize(n))); err != nil {
			n = -1
		}
		fmt.Println(n)
		return err
	})
}
