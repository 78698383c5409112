package nats

import (
	"context"
	"errors"
	"testing"

	natsgo "github.com/nats-io/nats.go"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// A connection remembers its last denial, which may have been for another of its users.
func TestOnlyAFreshDenialExplainsASilence(t *testing.T) {
	t.Parallel()
	server, _ := NATS(t, `authorization {users: [{user: app, password: p, permissions: {
		publish: {deny: "S.secret"}, subscribe: {deny: "_MANGROVE.S.subscribers"}}}]}`)
	ctx, url := Context(t), "nats://app:p@"+server.Addr
	conn, err := natsgo.Connect(url, natsgo.ErrorHandler(func(*natsgo.Conn, *natsgo.Subscription, error) {}))
	OK(t, err)
	defer conn.Close()
	deny := func(err error) {
		t.Helper()
		OK(t, errors.Join(err, conn.FlushWithContext(ctx)))
		if last := conn.LastError(); !errors.Is(last, natsgo.ErrPermissionViolation) {
			t.Fatalf("the connection's last error is %v", last)
		}
	}
	is := func(when string, err, want error) {
		t.Helper()
		if !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", when, err, want)
		}
	}

	deny(conn.Publish("S.secret", nil))
	cfg := pubsub.Config{Link: Link()}
	cfg.TLS, cfg.StallTimeout, cfg.HandshakeTimeout, cfg.OnEvent = nil, Patience, Patience, func(pubsub.Event) {}
	opened, err := Engine{Conn: conn}.OpenSender(ctx, url+"/S", cfg)
	OK(t, err)
	s := opened.(*sender)
	defer s.Close()
	is("after opening", s.explain(natsgo.ErrTimeout), errNoAnswer)

	deny(conn.Publish("S.secret", nil))
	is("after the same denial anew", s.explain(natsgo.ErrTimeout), natsgo.ErrPermissionViolation)

	OK(t, s.Send(ctx, []pubsub.Message{{Topic: "n"}}))
	is("after a success", s.explain(natsgo.ErrTimeout), errNoAnswer)

	_, err = conn.SubscribeSync(s.subjectOf(subscribers))
	deny(err)
	is("counting peers", s.WaitPeers(Within(t, 0), 1), context.DeadlineExceeded)

	conn.Close()
	is("without a connection", s.explain(natsgo.ErrTimeout), natsgo.ErrDisconnected)
}
