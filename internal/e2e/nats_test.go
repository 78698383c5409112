//go:build unix

package e2e

import (
	"os"
	"strings"
	"testing"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
)

func TestCommandsOnNATS(t *testing.T) {
	t.Parallel()
	nats, _ := NATS(t, "")
	url, input := nats.URL()+"/FEED", numbered(3000, "a b", "c")
	server := startWith(t, strings.NewReader(input), nil, "pubsubdemo server --url %s --store-size 10MB", url)
	server.Err.Await(t, "waiting for 1 subscriber")
	var got strings.Builder
	for range 3 {
		client := start(t, "pubsubdemo client --url %s --name audit --count 1000", url)
		client.Exits(t, 0)
		got.WriteString(client.Out.String())
	}
	server.Exits(t, 0)
	sameLines(t, &got, input)
	replay := start(t, "pubsubdemo client --url %s --start 2999 --count 1 --topic c", url)
	replay.Exits(t, 0)
	sameLines(t, &replay.Out, "c|2999\n")

	large := startWith(t, strings.NewReader(strings.Repeat("x", 1<<20)), nil, "pubsubdemo server --url %s --wait-subscribers 0", url)
	large.Exits(t, 1)
	Mentions(t, &large.Err, "line 1", "max_payload")
}

// Each relay is stopped in mid-stream and started again, and the server is away for a while.
func TestForwardBridgesNATSBothWays(t *testing.T) {
	t.Parallel()
	nats, _ := NATS(t, "")
	url, from, to, input := nats.URL()+"/FEED", URL(t, "tcp"), URL(t, "tcp"), numbered(30_000, "n")
	in := func() *Process { return start(t, "pubsubdemo forward --from %s --to %s --name in", from, url) }
	out := func() *Process {
		return start(t, "pubsubdemo forward --from %s --to %s --name out --start oldest", url, to)
	}
	client, relayOut := start(t, "pubsubdemo client --url %s --count 30000", to), out()
	r, feed := pipe(t)
	server, relayIn, third := startWith(t, r, nil, "pubsubdemo server --url %s", from), in(), len(numbered(10_000, "n"))
	Write(t, feed, []byte(input[:third]))
	client.Out.Await(t, "n|100\n")
	for _, relay := range []*Process{relayIn, relayOut} {
		OK(t, relay.Process.Signal(os.Interrupt))
		relay.Exits(t, 0)
	}
	in()
	out()
	Write(t, feed, []byte(input[third:third+6000]))
	client.Out.Await(t, "n|10100\n")
	nats.Stop()
	Write(t, feed, []byte(input[third+6000:]))
	OK(t, feed.Close())
	OK(t, nats.Start())
	server.Exits(t, 0)
	client.Exits(t, 0)
	sameLines(t, &client.Out, input)
}
