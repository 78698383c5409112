package nats

import (
	"cmp"
	"context"
	"time"

	natsgo "github.com/nats-io/nats.go"
)

// Sockets find each other by asking on a subject outside the stream: one for each role, and
// one for each subscriber that has a name.
const publishers, subscribers = "publishers", "subscribers"

func (s *session) subjectOf(who string) string { return "_MANGROVE." + s.stream + "." + who }

func always() bool { return true }

// answerAs answers for as long as a condition holds. It returns once the server knows.
func (s *session) answerAs(ctx context.Context, who string, while func() bool) error {
	sub, err := s.conn.Subscribe(s.subjectOf(who), func(m *natsgo.Msg) {
		if while() {
			_ = m.Respond(nil) // the asker tries again
		}
	})
	if err == nil {
		if err = s.conn.FlushWithContext(ctx); err != nil {
			_ = sub.Unsubscribe() // or else a second attempt would be counted twice
		}
	}
	return s.keep(sub, err)
}

// WaitPeers counts the answers to a question, and gives them ever more time.
func (s *session) WaitPeers(ctx context.Context, n int) error {
	old := s.conn.LastError()
	for round := 10 * time.Millisecond; n > 0; round = min(2*round, s.firstPatience()/2) {
		if enough, err := s.count(ctx, n, round); enough || err != nil {
			return err
		} else if err = cmp.Or(s.denied(s.subjectOf(s.peers), old), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) count(ctx context.Context, n int, within time.Duration) (enough bool, err error) {
	answers, err := s.conn.SubscribeSync(s.conn.NewInbox())
	if err != nil {
		return false, err
	}
	defer answers.Unsubscribe()                                           //nolint:errcheck // it fails only if it is gone already
	_ = s.conn.PublishRequest(s.subjectOf(s.peers), answers.Subject, nil) // then nobody answers
	round, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	for ; n > 0; n-- {
		if _, err := answers.NextMsgWithContext(round); err != nil {
			<-round.Done()
			break
		}
	}
	return n == 0, nil
}
