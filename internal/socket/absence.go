package socket

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/netconn"
	"github.com/mangrove-sp/mangrove/internal/notice"
	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/track"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// This file has what becomes of a session when its link has ended.

// part ends a session with its link, unless a tracked peer may come back.
func (s *Socket) part(l *link, cause error) {
	x := l.session
	x.link, x.since = nil, time.Now()
	parked := l.kernel != nil && l.kernel.Parked()
	if parked {
		s.watchSilent(x, l.kernel)
	}
	if x.Lane != nil {
		s.cfg.OnLane(x.Lane, false)
	}
	bye, removed := errors.Is(cause, track.ErrBye), l.port.entry.removed && !l.moved
	switch {
	case l.tracked == nil:
		x.place = nil
		s.endSource(x, cause)
	case x.Lane != nil && (!x.expected || bye):
		x.place.Left(outbox.ErrPeerLeft)
		s.conclude(x, nil)
	case removed && s.hasPlace(x):
		s.keep(x)
		s.conclude(x, nil)
	case bye && x.account.Stored() && s.ctx.Err() == nil: // the next life goes on from here
		if s.keep(x); x.expected && (!s.closing || x.source.Untold()) {
			s.awaitReturn(x, errHandedOver)
		}
	case bye && s.out == nil && x.account.Known && !x.complete && !x.handedOver && !removed && !s.over:
		x.account.Ended = false // the stream goes on without us, and may be reached again
		s.keep(x)
		s.conclude(x, nil)
	case bye, errors.Is(cause, track.ErrLeft) && (s.ctx.Err() != nil || removed), removed && x.complete:
		s.dismiss(x, removed)
	case errors.Is(cause, track.ErrProtocol), errors.Is(cause, outbox.ErrLied), errors.Is(cause, wire.ErrTooLarge), errors.Is(cause, wire.ErrScribbled):
		if x.place != nil {
			x.place.Left(cause)
		}
		s.conclude(x, cause)
		s.forget(x)
	default:
		if x.place != nil {
			x.place.Away(cause, parked)
		}
		if x.source != nil {
			x.source.Told(0) // the last receipts may not have arrived
		}
		s.keep(x)
		s.awaitReturn(x, cause)
	}
}

// dismiss ends a session that can't be resumed. A successor may still go on from it.
func (s *Socket) dismiss(x *Session, removed bool) {
	if x.place != nil {
		x.place.Left(outbox.ErrPeerLeft)
	}
	delete(s.sessions, x.key)
	s.release(x, true)
	if x.handedOver && x.expected {
		s.keep(x)
		s.awaitReturn(x, errHandedOver)
	} else if s.conclude(x, nil); removed && s.out == nil {
		s.forget(x)
	} else if x.Peer.Name != "" && x.lineage.port == nil {
		s.keep(x)
	}
}

// awaitReturn gives a peer time to come back. After that its messages may be missing,
// and a subscriber without a name is forgotten.
func (s *Socket) awaitReturn(x *Session, cause error) {
	patience, since := s.returnWithin(x), x.since
	if x.source == nil {
		patience = outbox.KeepPlace
	} else if x.expected || x.source.Unsettled() {
		mark(&x.awaited, true, &s.awaited)
	}
	x.timer = time.AfterFunc(patience, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		switch {
		case x.kept == nil || x.since != since || s.ctx.Err() != nil:
		case x.account.Stored() && !s.cfg.UntilClose: // nothing is missing, however long it stays away
			mark(&x.awaited, false, &s.awaited)
			s.review()
		case x.source != nil:
			s.conclude(x, fmt.Errorf("the peer has had no link for %v, after: %w", patience, cause))
			s.review()
		case x.unpark != nil:
			x.timer.Reset(patience)
		case x.Peer.Name == "":
			s.forget(x)
		}
	})
}

// watchSilent keeps a silent subscriber's connection, since the kernel can tell
// a process that is stopped from one that is gone.
func (s *Socket) watchSilent(x *Session, kernel *netconn.Conn) {
	ctx, cancel := context.WithCancel(s.ctx)
	x.unpark = cancel
	s.busy.Go(func() {
		defer cancel()
		for ctx.Err() == nil && kernel.Stands() {
			_ = await.Pause(ctx, s.cfg.StallTimeout/10)
		}
		_ = kernel.Conn.Close()
		s.mu.Lock()
		defer s.mu.Unlock()
		if ctx.Err() == nil && x.place != nil {
			x.unpark = nil
			x.place.Gone()
		}
	})
}

// conclude expects no more from a tracked peer. With a cause, that is a gap
// unless its stream has ended.
func (s *Socket) conclude(x *Session, cause error) {
	if mark(&x.awaited, false, &s.awaited); !x.expected || x.complete {
		cause = nil
	} else if cause != nil {
		go s.warnOfGap(x, cause) // a log's handler may use the socket
	}
	s.endSource(x, cause)
}

// warnOfGap leaves a lane's end to the lane's user, who knows whether anything was lost.
func (s *Socket) warnOfGap(x *Session, cause error) {
	if x.Lane == nil {
		s.report.warn(notice.Gap, x.endpoint, x.Peer, cause)
	}
}

func (s *Socket) endSource(x *Session, cause error) {
	if x.Lane != nil {
		s.endLane(x, cause)
		return
	}
	if mark(&x.expected, false, &s.expected); cause != nil {
		cause = s.gap(x, 0, cause)
	}
	if x.source != nil {
		x.source.End(cause)
	}
}

// mark sets a session's flag, and keeps the count of the sessions that have it.
func mark(flag *bool, on bool, count *int) {
	if on && !*flag {
		*count++
	} else if !on && *flag {
		*count--
	}
	*flag = on
}

func (x *Session) giveUp() {
	if x.place != nil && x.link == nil {
		x.place.GiveUp()
		x.place = nil
	}
}

func (s *Socket) keep(x *Session) { x.kept = s.kept.PushBack(x) }

// unkeep ends a session's wait for a link.
func (s *Socket) unkeep(x *Session) {
	if x.kept != nil {
		s.kept.Remove(x.kept)
	}
	if x.timer != nil {
		x.timer.Stop()
	}
	if x.unpark != nil {
		x.unpark()
	}
	mark(&x.awaited, false, &s.awaited)
	x.kept, x.timer, x.unpark = nil, nil, nil
}

var errCrowdedOut = errors.New("the sender was away, and others needed its place")

// trimKept makes peers that are away give way to those that are here.
func (s *Socket) trimKept() {
	for s.kept.Len() > 0 && (s.kept.Len()+len(s.links)-1)/max(len(s.entries), 1) >= s.cfg.MaxPeers {
		x := s.kept.Front().Value.(*Session)
		s.conclude(x, errCrowdedOut)
		s.forget(x)
	}
}

// forget drops a session that has no link.
func (s *Socket) forget(x *Session) {
	s.unkeep(x)
	x.giveUp()
	if s.sessions[x.key] == x {
		delete(s.sessions, x.key)
	}
	if s.last[x.lineage] == x {
		delete(s.last, x.lineage)
	}
	s.release(x, true)
}

// release takes no more acknowledgements for a session and those before it: for any of them
// or, without all, for those that need none.
func (s *Socket) release(x *Session, all bool) {
	for x != nil {
		before := x.before
		if all = all || x.source.Spent(); all {
			delete(s.byPeer, x.Peer)
			x.before = nil
		}
		x = before
	}
}
