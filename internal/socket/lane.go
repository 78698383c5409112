package socket

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/plain"
	"github.com/mangrove-sp/mangrove/internal/track"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/transport"
)

// The protocols whose peers each have a lane.
var (
	Push = mangos.ProtocolInfo{Self: mangos.ProtoPush, Peer: mangos.ProtoPull, SelfName: "push", PeerName: "pull"}
	Pull = mangos.ProtocolInfo{Self: mangos.ProtoPull, Peer: mangos.ProtoPush, SelfName: "pull", PeerName: "push"}
	Req  = mangos.ProtocolInfo{Self: mangos.ProtoReq, Peer: mangos.ProtoRep, SelfName: "req", PeerName: "rep"}
	Rep  = mangos.ProtocolInfo{Self: mangos.ProtoRep, Peer: mangos.ProtoReq, SelfName: "rep", PeerName: "req"}
)

// laneSlack is how much a body on a lane may exceed the user's MaxSize, for its header.
const laneSlack = 256

// A Lane is a session with an outbox of its own, like a pair with that one peer. Each message
// on it arrives once and in order, until it ends. It is safe for concurrent use.
type Lane struct {
	Peer      *transport.Peer
	Plain     bool
	MaxSize   int           // of a payload, which is the lower of both ends' limits
	RoundTrip time.Duration // of its first link
	// Owed counts the messages up to the last that a closing socket must not give up early.
	Owed atomic.Int64

	s    *Socket
	x    *Session
	out  *outbox.Outbox
	line plain.Line
}

// A LaneEnd is what receivers get after a lane's last message.
type LaneEnd struct {
	Lane  *Lane
	Cause error // nil if the peer has closed its socket in good order
}

func (e *LaneEnd) Error() string { return fmt.Sprintf("the lane of %v has ended", e.Lane.Peer) }

var errForgotten = errors.New("the peer had given this end up while it was away")

// openLane gives a new session its lane. A listener numbers it, so that an end which has
// given it up meanwhile is not taken to resume it.
func (s *Socket) openLane(l *link, x *Session) error {
	lane := &Lane{Peer: x.Peer, Plain: l.plain != nil, MaxSize: s.cfg.MaxSize - laneSlack, s: s, x: x}
	ahead := 64 << 10 // what waits here is no use to a plain peer's other workers
	switch t := l.tracked; {
	case s.over:
		return errClosing
	case t == nil:
		lane.line = l.plain.Line
	case t.Dialled && (t.Known || t.Lane == 0):
		return errors.New("the peer would resume what this end has given up")
	default:
		if !t.Dialled {
			t.Join = track.Join{Lane: 1 + rand.Int64N(1<<61)}
		}
		x.account.Lane, ahead = t.Lane, l.ahead
		lane.MaxSize, lane.RoundTrip = min(lane.MaxSize, t.Hello.MaxSize-laneSlack), t.RoundTrip
	}
	lane.out = outbox.New(outbox.Config{
		Limit: s.cfg.SendBuffer, Resume: s.cfg.ResumeBytes, MaxSize: s.cfg.MaxSize, Stall: s.cfg.StallTimeout, Backlog: true, Strict: true,
	})
	x.Lane, x.source = lane, s.in.Add(x, fmt.Sprint(s.joined), ahead) // no order holds between lanes
	return nil
}

// endLane tells the receivers, and forgets the session once it has no link.
func (s *Socket) endLane(x *Session, cause error) {
	if x.link == nil {
		s.forget(x)
		x.Lane.out.Refuse(outbox.ErrPeerLeft)
		x.Lane.out.Abandon()
	}
	if x.expected {
		mark(&x.expected, false, &s.expected)
		x.source.End(s.gap(x, 0, cause))
	}
}

// Drop ends the lane, if it has not ended.
func (l *Lane) Drop(cause error) {
	l.s.mu.Lock()
	defer l.s.mu.Unlock()
	if x := l.x; x.expected {
		if l.s.conclude(x, cause); x.link != nil {
			go x.link.stream.Close(cause)
		}
		l.s.review()
	}
}

// Put sends a message without waiting, and reports whether there is room for more. A lone
// one is written at once, and others when the goroutines that are ready have had their turn.
func (l *Lane) Put(header, payload []byte, lone bool) (room bool) {
	return l.out.Force(wire.Prefix{Text: string(header)}, payload, lone)
}

// AwaitRoom waits until Put would report room, or the lane has ended.
func (l *Lane) AwaitRoom() { l.out.AwaitRoom() }

// Flush waits until all that was put is written.
func (l *Lane) Flush(ctx context.Context) error { return l.out.Flush(ctx) }

// Pause hands out no more of the lane's messages, or lets them go on.
func (l *Lane) Pause(on bool) { l.x.source.Pause(on) }

// Delivered waits until a plain peer's kernel has all that was put so far, or on ipc the peer itself.
// It reports false if the link ends first, and Intact then says how that has turned out.
func (l *Lane) Delivered(ctx context.Context) bool {
	if l.Flush(ctx) != nil {
		return false
	}
	written, arrived := l.line.Written(), false
	_ = await.Poll(ctx, func() bool { // arrived says how it has ended
		mark, _ := l.line.Progress()
		gone := l.line.HungUp()
		arrived = !gone && mark >= written
		return arrived || gone
	})
	return arrived && l.out.Totals().Lost == 0
}

// Intact reports, once a plain lane has ended, whether all that was put seems to have arrived.
func (l *Lane) Intact() bool { return l.out.TakeLoss(false).Cause == nil }

// HangUp ends a plain lane's output, upon which a stock peer ends the link. Input that is
// on its way still arrives.
func (l *Lane) HangUp() {
	go func() {
		l.line.Finish()
		if _, direct := l.line.(plain.Direct); direct {
			l.line.Close(nil)
		}
	}()
}

// TurnAway admits no more peers, but for those that resume. A plain producer that has been
// greeted first gets a moment to finish its handshake, since its jobs may be on their way.
func (s *Socket) TurnAway() {
	moment, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.greetsNoMore = true; len(s.greeted) > 0 && s.changed.Wait(moment, &s.mu) == nil; {
		continue
	}
	s.over = true
	s.review()
}

// returnWithin is how long a peer that sends may be away before it is given up.
func (s *Socket) returnWithin(x *Session) time.Duration {
	if s.closing && x.Lane != nil {
		if received, _ := x.Lane.out.Taken(s.ctx, -1); received >= x.Lane.Owed.Load() { // it doesn't wait
			return outbox.Grace(s.cfg.StallTimeout)
		}
	}
	return s.cfg.StallTimeout
}

// closeLanes delivers what each lane has been given. What it can't is for their user to report.
func (s *Socket) closeLanes(ctx context.Context) {
	s.mu.Lock()
	lanes := map[*Lane]struct{}{}
	for l := range s.links {
		lanes[l.session.Lane] = struct{}{}
	}
	for _, x := range s.sessions {
		if lanes[x.Lane] = struct{}{}; x.timer != nil {
			x.timer.Reset(s.returnWithin(x) - time.Since(x.since))
		}
	}
	s.mu.Unlock()
	var closing sync.WaitGroup
	for l := range lanes {
		closing.Go(func() {
			if ctx.Err() == nil {
				l.out.End(ErrClosed, false)
			}
			l.out.Drain(ctx)
			l.out.Finish(ctx)
			l.out.Refuse(ErrClosed)
		})
	}
	closing.Wait()
}
