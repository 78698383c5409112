package transport_test

import (
	"strings"
	"testing"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func TestDialAllDialsFromItsSourceAddress(t *testing.T) {
	NeedLinux(t) // where all of 127/8 is local
	ctx, cfg := Context(t), pubsub.Config{Link: Link()}
	pub, err := cfg.NewPublisher(ctx, "tcp://127.0.0.1:0")
	OK(t, err)
	defer pub.Close()
	sub, err := cfg.NewSubscriber(ctx, "")
	OK(t, err)
	defer sub.Close()
	url := strings.Replace(pub.Addr(), "://", "://127.0.0.2;", 1)
	OK(t, sub.DialAll(ctx, url))
	OK(t, pub.WaitSubscribers(ctx, 1))
	Mentions(t, pub.Stats().Peers[0].Peer.Addr, "127.0.0.2:")

	for _, name := range []string{url, pub.Addr()} { // as it was given, and as Addr shows it
		OK(t, sub.Remove(ctx, name))
		OK(t, sub.DialAll(ctx, url))
	}
}
