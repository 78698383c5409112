package socket

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/mangrove-sp/mangrove/internal/notice"
	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/plain"
	"github.com/mangrove-sp/mangrove/internal/track"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/transport"
)

const (
	// An episode is over when its trouble has not recurred for this long.
	episodeGap = 30 * time.Second
	// Strangers choose their garbage, so the kinds of it must be bounded.
	maxEpisodes = 32
)

// A reporter passes every event to the callback, and trouble to the log once
// an episode. It is safe for concurrent use.
type reporter struct {
	log     *slog.Logger
	onEvent func(transport.Event)
	calling sync.Mutex // one callback at a time

	mu       sync.Mutex // guards all below
	episodes map[episode]time.Time
	attempts map[string]attempt // each endpoint's last failure since it connected
}

type episode struct {
	what            notice.Notice
	endpoint, cause string
}

type attempt struct {
	cause error
	at    time.Time
}

func (r *reporter) init(link transport.Link) {
	r.log, r.onEvent = link.Logger, link.OnEvent
	r.episodes, r.attempts = map[episode]time.Time{}, map[string]attempt{}
}

// failure remembers only a dialler's attempts. Anybody can fail at a listener,
// which says nothing of why a call has to wait.
func (r *reporter) failure(e transport.Event, dialled bool) {
	r.mu.Lock()
	if dialled {
		r.attempts[e.Endpoint] = attempt{notEOF(e.Err), time.Now()}
	}
	r.mu.Unlock()
	r.emit(e, notice.AttemptFailed, !errors.Is(e.Err, errClosing)) // a peer that closes is no trouble
}

// recovered says that an endpoint's last failure no longer explains a wait.
func (r *reporter) recovered(endpoint string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.attempts, endpoint)
}

// connect ends a dialler's episodes. A listener's may well be another peer's.
func (r *reporter) connect(e transport.Event, dialled bool) {
	r.recovered(e.Endpoint)
	r.mu.Lock()
	maps.DeleteFunc(r.episodes, func(ep episode, _ time.Time) bool {
		return dialled && ep.what == notice.AttemptFailed && ep.endpoint == e.Endpoint
	})
	r.mu.Unlock()
	r.emit(e, notice.Notice{}, false)
}

// disconnect reports the end of a link. To a publisher, a subscriber that
// leaves is no trouble, however it does so.
func (r *reporter) disconnect(e transport.Event, receiving bool) {
	switch {
	case errors.Is(e.Err, outbox.ErrCutOff), errors.Is(e.Err, plain.ErrTalked), errors.Is(e.Err, outbox.ErrLied), errors.Is(e.Err, track.ErrProtocol), errors.Is(e.Err, wire.ErrScribbled):
		r.emit(e, notice.DroppedPeer, true)
	case errors.Is(e.Err, track.ErrSilent):
		r.emit(e, notice.Silent, true)
	default:
		r.emit(e, notice.LinkBroke, receiving && e.Err != nil)
	}
}

func attrsOf(endpoint string, peer *transport.Peer, cause error) []slog.Attr {
	attrs := []slog.Attr{slog.String("endpoint", endpoint)}
	if peer.Addr != endpoint {
		attrs = append(attrs, slog.String("peer", peer.Addr))
	}
	if peer.Name != "" {
		attrs = append(attrs, slog.String("name", peer.Name))
	}
	if cause != nil {
		attrs = append(attrs, slog.Any("cause", cause))
	}
	return attrs
}

func (r *reporter) warn(what notice.Notice, endpoint string, peer *transport.Peer, cause error) {
	if r.begins(episode{what, endpoint, root(cause).Error()}) {
		what.Log(r.log, slog.LevelWarn, attrsOf(endpoint, peer, cause)...)
	}
}

func (r *reporter) emit(e transport.Event, what notice.Notice, trouble bool) {
	if trouble {
		r.warn(what, e.Endpoint, e.Peer, e.Err)
	} else {
		notice.Notice{Text: string(e.Kind)}.Log(r.log, slog.LevelDebug, attrsOf(e.Endpoint, e.Peer, e.Err)...)
	}
	if r.onEvent != nil {
		r.calling.Lock()
		defer r.calling.Unlock()
		r.onEvent(e)
	}
}

// root is the innermost cause, which has no port numbers in it.
func root(err error) error {
	for inner := err; inner != nil; inner = errors.Unwrap(err) {
		err = inner
	}
	return err
}

func (r *reporter) begins(e episode) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(r.episodes, func(_ episode, last time.Time) bool { return now.Sub(last) > episodeGap })
	_, known := r.episodes[e]
	if !known && len(r.episodes) >= maxEpisodes {
		return false
	}
	r.episodes[e] = now
	return !known
}

func (r *reporter) trouble(t outbox.Trouble) {
	if t&outbox.Discarded != 0 {
		notice.Discarding.Log(r.log, slog.LevelWarn)
	}
	if t&outbox.Dropped != 0 && r.begins(episode{what: notice.Skipping}) {
		notice.Skipping.Log(r.log, slog.LevelWarn)
	}
	if t&outbox.Evicted != 0 {
		notice.Evicting.Log(r.log, slog.LevelWarn)
	}
	if t&outbox.Unreadable != 0 && r.begins(episode{what: notice.StoreDamaged}) {
		notice.StoreDamaged.Log(r.log, slog.LevelWarn)
	}
}

func (r *reporter) alarm(what notice.Notice, cause error) {
	what.Log(r.log, slog.LevelWarn, slog.Any("cause", cause))
}

// Warn logs trouble with a lane's peer, once an episode.
func (l *Lane) Warn(what notice.Notice, cause error) {
	l.s.report.warn(what, l.x.endpoint, l.Peer, cause)
}

// failing returns the latest failed attempt of an endpoint that is in trouble.
func (r *reporter) failing() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	latest := attempt{at: time.Now().Add(-episodeGap)}
	for _, a := range r.attempts {
		if a.at.After(latest.at) {
			latest = a
		}
	}
	return latest.cause
}

// Explain adds to a context's error why the call may have had to wait.
func (s *Socket) Explain(err error) error {
	if err == context.DeadlineExceeded || err == context.Canceled { //nolint:errorlint // only the context's own error
		if cause := s.report.failing(); cause != nil {
			return &notice.WaitError{Ended: err, Attempt: cause}
		}
	}
	return err
}

// notEOF keeps a cause from making another error read as a clean end.
func notEOF(cause error) error {
	if errors.Is(cause, io.EOF) {
		return errors.New(cause.Error())
	}
	return cause
}
