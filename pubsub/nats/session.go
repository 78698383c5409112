package nats

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/pubsub"
)

const retryAfter = 100 * time.Millisecond

// A session is one socket's use of a connection. It is safe for concurrent use.
type session struct {
	conn   *natsgo.Conn
	js     jetstream.JetStream
	owned  bool
	cfg    pubsub.Config
	stream string
	id     string // random
	peers  string // the role of the other side
	status chan natsgo.Status
	tasks  sync.WaitGroup

	outlived atomic.Pointer[error] // the connection's last error, as of the last success

	mu       sync.Mutex // guards all below
	subs     []*natsgo.Subscription
	troubled bool
	onChange func()        // of the connection
	patience time.Duration // how long an answer is waited for; it grows while none comes
}

// open connects, and lets start make the session ready.
func (e Engine) open(ctx context.Context, url string, cfg pubsub.Config, peers string, start func(context.Context, *session) error) error {
	servers, stream, err := parse(url)
	if err != nil {
		return err
	} else if err = e.check(url, cfg); err != nil {
		return err
	}
	s := &session{owned: e.Conn == nil, cfg: cfg, stream: stream, id: rand.Text()[:16], peers: peers}
	s.patience = s.firstPatience()
	s.outlived.Store(new(error))
	if s.conn, err = e.connect(ctx, servers, cfg); err == nil {
		s.status = s.conn.StatusChanged()
		ctx, cancel := context.WithTimeout(ctx, cfg.HandshakeTimeout)
		defer cancel()
		if s.js, err = jetstream.New(s.conn); err == nil {
			err = start(ctx, s)
		}
		if err == nil {
			s.succeeded()
			s.tasks.Go(s.watch)
			return nil
		}
		err = errors.Join(s.explain(err), s.Close())
	}
	return fmt.Errorf("open %s: %w", address.Redact(url), err)
}

// Close leaves nothing of the session on a connection that stays open.
func (s *session) Close() error {
	s.conn.RemoveStatusListener(s.status)
	s.tasks.Wait()
	for _, sub := range s.subs {
		_ = sub.Unsubscribe() // it fails only if it is gone already
	}
	if s.conn.IsConnected() {
		_ = s.conn.FlushTimeout(s.firstPatience()) // so that the server knows at once that a name is free
	}
	if s.owned {
		s.conn.Close()
	}
	return nil
}

func (s *session) keep(sub *natsgo.Subscription, err error) error {
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.subs = append(s.subs, sub)
	}
	return err
}

func (s *session) firstPatience() time.Duration { return s.cfg.StallTimeout / 5 }

// within bounds the wait for one answer. A server that has died or lost its leader sends none.
func (s *session) within(ctx context.Context) (context.Context, context.CancelFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return context.WithTimeout(ctx, s.patience)
}

// persist calls try until it succeeds, fails for good, or ctx ends.
func (s *session) persist(ctx context.Context, try func(context.Context) error) error {
	for {
		bounded, cancel := s.within(ctx)
		err := try(bounded)
		if cancel(); !isPassing(err) || await.Pause(ctx, retryAfter) != nil {
			return err
		}
	}
}

// isPassing reports whether an error is of the kind that an election or a restart brings.
func isPassing(err error) bool {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.ErrorCode == codeUnavailable || api.ErrorCode == codeOffline || api.ErrorCode == codeInProgress || api.Code == 429
	}
	return isSilence(err) || errors.Is(err, natsgo.ErrReconnectBufExceeded)
}

func isSilence(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, natsgo.ErrTimeout)
}

// explain finds the cause behind a missing answer.
func (s *session) explain(err error) error {
	last, old := s.conn.LastError(), *s.outlived.Load()
	denial := cmp.Or(s.denied(s.stream, old), s.denied(cmp.Or(s.conn.Opts.InboxPrefix, natsgo.InboxPrefix), old))
	switch {
	case errors.Is(err, natsgo.ErrNoResponders):
		return fmt.Errorf("JetStream is not enabled, or not ready: %w", err)
	case !isSilence(err) && !errors.Is(err, natsgo.ErrReconnectBufExceeded):
		return err
	case denial != nil && !strings.Contains(denial.Error(), s.subjectOf("")): // JetStream needs none of those subjects
		return denial
	case last != nil && !s.conn.IsConnected() && !errors.Is(last, natsgo.ErrPermissionViolation):
		return last
	case !s.conn.IsConnected():
		return natsgo.ErrDisconnected
	}
	return errNoAnswer
}

// denied returns the server's last complaint, if that is not the old one, and is of a missing permission
// with these words in its subject. nats.go remembers a complaint until the next reconnection, and the
// server makes a new one for each attempt that it denies.
func (s *session) denied(subject string, old error) error {
	if last := s.conn.LastError(); !errors.Is(last, old) && errors.Is(last, natsgo.ErrPermissionViolation) && strings.Contains(last.Error(), subject) {
		return last
	}
	return nil
}

// succeeded keeps an earlier complaint from explaining a later silence.
func (s *session) succeeded() {
	if last := s.conn.LastError(); last != nil {
		s.outlived.Store(new(last))
	}
}

var errNoAnswer = errors.New("JetStream has not answered; its cluster may have no leader")

// watch reports what becomes of the connection, even while the session is idle.
func (s *session) watch() {
	for status := range s.status {
		s.mu.Lock()
		if s.onChange != nil {
			s.onChange()
		}
		if s.mu.Unlock(); status == natsgo.CONNECTED {
			s.report(nil)
		} else {
			s.report(natsgo.ErrTimeout)
		}
	}
}

// report tells the socket of a failed attempt or, for nil, that all is well.
func (s *session) report(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	was := s.troubled
	if s.troubled = err != nil; !s.troubled {
		if s.patience = s.firstPatience(); was {
			s.cfg.OnEvent(pubsub.Event{Kind: pubsub.Connected})
		}
		return
	}
	if err = s.explain(err); err == errNoAnswer { //nolint:errorlint // explain doesn't wrap it
		s.patience = min(s.patience*5/4, s.cfg.StallTimeout)
	}
	if !was {
		s.cfg.OnEvent(pubsub.Event{Kind: pubsub.Disconnected, Err: err})
	}
	s.cfg.OnEvent(pubsub.Event{Kind: pubsub.Failed, Err: err})
}

// A doubt waits before it believes bad news, which a server that is starting or has just
// been elected may take back. The zero value has heard none.
type doubt struct {
	since      time.Time
	reconnects uint64 // of the connection by then; the wait begins anew with each
}

// settled reports whether the news has been bad for a while.
func (d *doubt) settled(s *session, bad bool) bool {
	if !bad {
		d.since = time.Time{}
	} else if n := s.conn.Stats().Reconnects; d.since.IsZero() || n != d.reconnects {
		d.since, d.reconnects = time.Now(), n
	}
	return bad && time.Since(d.since) >= s.firstPatience()/2
}
