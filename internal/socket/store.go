package socket

import (
	"context"
	"errors"
	"log/slog"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/notice"
	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/store"
	"github.com/mangrove-sp/mangrove/internal/track"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/transport"
)

// A publisher with a store has two outboxes. The front one takes what is published, and
// its only peer is the disk. What that has written goes on to the peers' outbox.

// A disk is the front outbox's peer.
type disk struct{}

func (disk) Offer(wire.Run, []byte) wire.Outcome     { return wire.Declined }
func (disk) Progress() (mark int64, undelivered int) { return 0, 0 }
func (disk) Coarse() bool                            { return false }
func (disk) Abort()                                  {}

func (s *Socket) openStore(out outbox.Config) (err error) {
	cfg := s.cfg.Store
	cfg.Format, cfg.Backlog, cfg.Retain = s.cfg.Format, out.Backlog, out.Retain > 0
	if s.store, err = store.Open(cfg); err != nil {
		return err
	}
	// What is in front when the store fills up is still written, so it must be little.
	s.front = outbox.New(outbox.Config{Limit: int(min(int64(out.Limit), cfg.Bytes/8))})
	out.MaxSize, out.Names = wire.MaxSize, s.cfg.MaxPeers
	s.id, s.secret = track.ID(s.store.State.Stream), s.store.State.Secret
	if s.out, err = outbox.Stored(out, s.store); err != nil {
		s.store.Abandon()
		return err
	}
	s.store.Keep(store.Owner{Marks: s.out.Marks, Values: s.out.Values, Hold: s.hold, Failed: func(cause error) {
		s.front.Refuse(cause)
		go s.report.alarm(notice.StoreFailed, cause) // a log's handler may use the socket
	}})
	if s.store.Exposed() {
		notice.Exposed.Log(s.report.log, slog.LevelWarn)
	}
	bell := await.NewBell()
	go s.writeStore(s.front.Join(disk{}, bell, nil), bell)
	return nil
}

func (s *Socket) writeStore(place *outbox.Place, bell await.Bell) {
	for {
		switch it := place.Next(); it.Step {
		case outbox.Write:
			if err := s.store.Append(it.Run); err != nil {
				place.Wrote(&wire.Miss{Cause: err})
				continue
			}
			s.out.Adopt(it.Run)
			place.Wrote(nil)
		case outbox.Wait:
			<-bell
		default:
			_ = place.Leave(nil) // nobody cuts the disk off
			return
		}
	}
}

// synced waits until all that was accepted is safe in the store, if there is one.
func (s *Socket) synced(ctx context.Context) error {
	if s.store == nil {
		return nil
	}
	if err := s.front.Flush(ctx); err != nil {
		return err
	}
	if err := s.store.Sync(ctx); !errors.Is(err, ctx.Err()) {
		return s.storeLoss(err)
	}
	return ctx.Err()
}

// storeLoss adds to the store's failure how much it has cost.
func (s *Socket) storeLoss(failure error) error {
	if failure == nil {
		return nil
	}
	loss := s.front.TakeLoss(false)
	return &transport.LossError{Messages: loss.Messages, Bytes: loss.Bytes, Cause: failure}
}

// closeFront accepts no more. It writes the rest to any store, however little time there is. If that fails,
// the stream ends in a gap, unless a successor will be given the same messages again.
func (s *Socket) closeFront(continued bool) {
	if s.front.Refuse(ErrClosed); s.store == nil {
		return
	}
	s.frontOnce.Do(func() {
		ctx := context.Background()
		_ = s.front.Flush(ctx) // the context never ends
		s.front.Finish(ctx)
		if s.store.Sync(ctx) != nil && !continued {
			_, _ = s.out.Break(ctx) // closing the store reports the failure
		}
	})
}

// Overfill lets a store take more than its bound, for what a command has read before a signal.
func (s *Socket) Overfill() {
	s.overfilled.Store(true)
	s.front.Hold(false)
}

func (s *Socket) hold(on bool) {
	if s.front.Hold(on); s.overfilled.Load() {
		s.front.Hold(false)
	} else if on && s.cfg.Backlog {
		go func() { // without the store's lock
			if s.out.Ask(); s.report.begins(episode{what: notice.StoreFull}) {
				notice.StoreFull.Log(s.report.log, slog.LevelInfo)
			}
		}()
	}
}

// Written counts the messages that this socket has put in its store.
func (s *Socket) Written() int64 { return s.out.Last() - s.store.State.Last }

// Stored reports whether the socket has a store.
func (s *Socket) Stored() bool { return s.store != nil }

// Crashed reports whether the socket has a store that its last publisher did not close.
func (s *Socket) Crashed() bool { return s.store != nil && s.store.Crashed }

// A Start is opaque, so that package pubsub can show it, and the commands can make any.
type Start struct{ wire outbox.Start }

// StartAt is the reverse of Wire.
func StartAt(kind outbox.StartKind, n int64) Start {
	return Start{outbox.Start{Kind: kind, N: min(max(n, 0), 1<<61)}}
}

// Wire returns what a subscriber asks its publishers for.
func (s Start) Wire() outbox.Start { return s.wire }
