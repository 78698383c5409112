package socket

import (
	"container/list"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/inbox"
	"github.com/mangrove-sp/mangrove/internal/notice"
	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/plain"
	"github.com/mangrove-sp/mangrove/internal/store"
	"github.com/mangrove-sp/mangrove/internal/track"
	"github.com/mangrove-sp/mangrove/transport"
)

// A Session is a socket's dealings with one peer: one plain link, or any number
// of tracked ones in turn. The socket's lock guards it, but for the first five
// fields.
type Session struct {
	Peer     *transport.Peer
	Lane     *Lane // if the socket has them
	pipe     atomic.Pointer[mangos.Pipe]
	source   *inbox.Source[*Session]
	endpoint string

	place      *outbox.Place
	account    track.Account // its link's, while it has one
	view       *track.View[*Session]
	entry      *entry              // of its latest link
	twins      map[*port]time.Time // those that stand by for its peer, and when each last tried
	before     *Session            // of the same stream under another certificate, while that has messages to take
	moving     bool                // its link was ended for one of them
	key        key
	lineage    lineage
	link       *link
	expected   bool          // more may come from the peer
	complete   bool          // it has said that no more comes
	handedOver bool          // or that its successor will send the rest, which UntilClose waits for
	awaited    bool          // it has no link, and has not been given up
	since      time.Time     // when its last link ended
	timer      *time.Timer   // runs while it has no link
	unpark     func()        // set while its silent connection is watched
	kept       *list.Element // in the socket's list, while it has no link
}

// Pipe returns the pipe of a drop-in's latest link.
func (x *Session) Pipe() mangos.Pipe { return *x.pipe.Load() }

// A lineage is the peers that succeed one another: those of a pair, those that
// one dialler of a subscriber reaches, or those of one name.
type lineage struct {
	pair   bool
	port   *port
	dialer mangos.Dialer
	name   string
}

func (s *Socket) lineageOf(l *link, name string) lineage {
	switch {
	case s.isPair():
		return lineage{pair: true}
	case s.in != nil && l.dialer() != nil:
		return lineage{port: l.port, dialer: l.dialer()}
	}
	return lineage{name: name}
}

func (s *Socket) gap(x *Session, missed int64, cause error) error {
	if x.Lane != nil {
		return &LaneEnd{x.Lane, notEOF(cause)}
	}
	if counted, ok := cause.(*transport.GapError); ok { //nolint:errorlint // an engine's own, with nothing around it
		missed, cause = counted.Missed, counted.Cause
	}
	return &transport.GapError{Peer: x.Peer, Missed: missed, Cause: notEOF(cause)}
}

var (
	errSucceeded  = errors.New("the sender did not end its stream, and another has taken its place")
	errPlainStart = errors.New("a plain link can't start where this end has asked")
	errForked     = errors.New("the sender's store may have lost messages that this end has had, so their numbers may come again")
	errHandedOver = errors.New("it stopped in mid-stream, to be continued by a successor")
)

// sessionFor returns a link's session: a new one, or the one that it resumes.
func (s *Socket) sessionFor(l *link) (x *Session, resumed bool, err error) {
	x = &Session{Peer: l.peer, endpoint: l.endpoint, lineage: s.lineageOf(l, l.peer.Name)}
	x.account.Start = s.cfg.Start
	var old *Session
	if l.tracked != nil {
		x.key = keyOf(l.peer, l.tracked.Hello)
		old, err = s.admits(x.key, l.peer.Name, l.tracked.Dialled)
	} else if s.over {
		err = errClosing
	}
	switch {
	case err != nil, old == nil:
	case s.hasLanes() && (old.account.Lane != l.tracked.Lane || !old.expected):
		s.conclude(old, errForgotten)
	case s.replaceFork(old, x, l.tracked.Lives):
	case old.isOther(x.key):
		x.account, x.before = old.account, old
		s.conclude(old, nil)
		s.unkeep(old)
		delete(s.sessions, old.key)
	default:
		delete(s.sessions, old.key)
		old.key, old.lineage = x.key, x.lineage
		return old, true, nil
	}
	if err == nil && s.hasLanes() {
		err = s.openLane(l, x)
	}
	return x, false, err
}

// join gives a link its session, and that its place and its source.
func (s *Socket) join(l *link) error {
	x, resumed, err := s.sessionFor(l)
	if err != nil {
		return err
	}
	elder := s.last[x.lineage]
	if elder == x || elder != nil && elder.link != nil || (resumed || x.before != nil) && s.out == nil {
		elder = nil
	}
	if err := s.joinOutbox(l, x, elder); err != nil {
		return err
	}
	if elder != nil {
		elder.complete = elder.complete || elder.handedOver
		s.conclude(elder, errSucceeded)
	}
	if !s.draining {
		s.sequel = track.Complete
	}
	if s.in != nil && x.source == nil {
		placed := s.cfg.Name != "" && l.tracked != nil && len(l.tracked.Lives) > 0 // its store may know the name
		x.account.FromStart = (elder != nil || l.port.late && !placed) && !s.isPair() && x.account.Start.Kind == outbox.Now
		if s.addSource(l, x); x.before != nil {
			x.source.Follow(x.before.source)
			s.release(x.before, false)
		}
	}
	if s.isSub() && l.tracked != nil && len(l.tracked.Lives) > 0 {
		s.followStore(x, l.tracked)
	}
	if x.lineage != (lineage{}) {
		s.last[x.lineage] = x
	}
	s.unkeep(x)
	x.link, x.entry, x.moving, l.session, l.peer, l.place = l, l.port.entry, false, x, x.Peer, x.place
	if delete(x.twins, l.port); x.entry.url == "" { // only a drop-in needs it, and it keeps the whole link
		x.pipe.Store(&l.pipe)
	}
	if s.in != nil && (!x.account.Ended || s.isPair()) && !s.draining {
		mark(&x.expected, true, &s.expected)
		x.source.Reopen()
	}
	if x.Lane != nil { // first, since a receiver may read the link as soon as it is connected
		s.cfg.OnLane(x.Lane, true)
	}
	if l.tracked != nil {
		s.connect(l, x)
	} else if l.plain.Source = x.source; x.source != nil {
		if x.Peer.Stream != "" { // a durable engine's
			x.source.Track(nil)
		} else if s.cfg.Start.Kind != outbox.Now {
			x.source.Jump(0, s.gap(x, 0, errPlainStart), 0)
		}
		x.source.Connect(l.plain)
	}
	return nil
}

// replaceFork ends a session with a gap if its sender's store has gone back, and lets
// fresh go on from what the two have in common. It reports whether it has.
func (s *Socket) replaceFork(old, fresh *Session, lives []store.Life) bool {
	account, forked := old.account.Forked(lives)
	if forked {
		old.source.Reopen()
		old.complete = false
		mark(&old.expected, true, &s.expected)
		s.conclude(old, errForked)
		s.forget(old)
		fresh.account = account
	}
	return forked
}

// followStore readies the session for a link to a stored stream, which goes on even if it has ended.
func (s *Socket) followStore(x *Session, t *track.Link[*Session]) {
	if a := &x.account; !a.Known && a.Start.Kind == outbox.Now && a.Stored() { // the sender may have died before it told us our place
		a.FromStart = a.FromStart || !slices.Equal(a.Lives, t.Lives) && s.cfg.Name == ""
	}
	x.account.Lives, x.account.Ended, x.complete, x.handedOver = t.Lives, false, false, false
}

// joinOutbox finds the peer's place. A successor inherits its elder's if they
// have the same name.
func (s *Socket) joinOutbox(l *link, x, elder *Session) (err error) {
	out := s.out
	if x.Lane != nil {
		out, elder = x.Lane.out, nil
	} else if out == nil {
		return nil
	}
	heir := elder != nil && elder.place != nil && l.peer.Name != "" && elder.Peer.Name == l.peer.Name
	if elder != nil && !heir {
		elder.giveUp()
	}
	if l.tracked == nil {
		if s.cfg.Standby && l.stream.HungUp() { // it has left while it waited
			return nil
		}
		l.plain.Join(out, l.permit)
		x.place = l.plain.Place
		return nil
	}
	t, place := l.tracked, x.place
	if heir {
		place = elder.place
	}
	_, near := local.Load(t.Hello.Stream)
	name := l.peer.Name
	if x.Lane != nil { // no successor goes on with a lane
		name = ""
	}
	place, err = out.Track(place, outbox.Terms{
		Name: name, Local: near && s.cfg.Network == nil, Beats: l.kernel != nil, Direct: l.direct, MaxSize: t.Hello.MaxSize, Permit: l.permit,
		Known: t.Known, Received: t.Received, Taken: t.Taken, Breaks: t.Breaks, First: t.First, Start: t.Start,
		OnCutOff: func(cause error) { s.report.warn(notice.CutOff, x.endpoint, x.Peer, cause) },
	}, t, t.Bell)
	if err != nil {
		return err
	}
	if x.place, t.Place = place, place; heir {
		if elder.place = nil; elder.source == nil {
			s.forget(elder)
		}
	}
	return nil
}

func (s *Socket) addSource(l *link, x *Session) {
	const crowd = 256
	for other := range s.links {
		if other.endpoint == l.endpoint {
			plain.Precede(other.session.source, other.stream, len(s.links) > crowd)
		}
	}
	if x.source = s.in.Add(x, l.endpoint, l.ahead); s.cfg.ManualAck && x.Peer.Stream != "" {
		s.byPeer[x.Peer] = x
	}
}

// connect tells a tracked link's driver about its session.
func (s *Socket) connect(l *link, x *Session) {
	t := l.tracked
	if x.view == nil && s.isSub() && (s.cfg.AtSource || t.Retains) {
		x.view = s.wishes.View(x.source)
	}
	s.sessions[x.key], t.Source, t.Account, t.View = x, x.source, &x.account, x.view
	t.Gap = func(missed int64, cause error) error {
		s.warnOfGap(x, cause)
		return s.gap(x, missed, cause)
	}
	t.OnEnd = func(sequel track.Sequel) { s.ended(x, sequel) }
	t.OnStop = func(seq int64, sequel track.Sequel) { s.stopped(x, seq, sequel) }
	if l.kernel != nil {
		t.Heard, t.OnSilence = l.kernel.Heard, func() {
			if s.out != nil && !s.cfg.Drop && !s.isPair() {
				l.kernel.Park()
			}
		}
	}
	if t.Connect(); s.closing && s.isSub() {
		t.Bye(0)
	}
}
