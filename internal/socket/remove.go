package socket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/outbox"
)

var (
	errRemoved = errors.New("its endpoint was removed while it had no link")
	errMoved   = errors.New("its endpoint was removed, and the link was to go on through another")
)

// Remove closes an endpoint, and ends its links once they have delivered what was sent.
// It waits for no callback, since it may be called from one.
func (s *Socket) Remove(ctx context.Context, url string) error {
	listener, links, err := s.unlist(ctx, url)
	if err != nil {
		return err
	}
	if listener != nil {
		_ = listener.Close() // now, so that its address is free; the port's end does it again
	}
	var final int64
	if s.out != nil {
		var places []*outbox.Place
		for _, l := range links {
			places = append(places, l.place)
		}
		err = cmp.Or(s.synced(ctx), s.out.Deliver(ctx, places))
		final = s.out.Last()
	}
	s.prepareParting(ctx, links)
	for _, l := range links {
		if l.moved {
			l.stream.Close(errMoved) // so that no goodbye can follow
		} else if err != nil && l.plain != nil {
			l.plain.Abort()
		}
	}
	s.sayBye(ctx, links, final)
	return err
}

// unlist withdraws the entry of a URL, and returns its listener, if it has one, and its links.
func (s *Socket) unlist(ctx context.Context, url string) (_ mangos.Listener, links []*link, err error) {
	addr, err := address.Parse(url)
	if err != nil {
		return nil, nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.awaitFirstAttempts(ctx, addr)
	e := s.entryOf(addr)
	switch {
	case s.closing:
		return nil, nil, ErrClosed
	case ctx.Err() != nil:
		return nil, nil, ctx.Err()
	case e == nil:
		return nil, nil, fmt.Errorf("remove %s: the socket has no such endpoint", addr)
	}
	s.withdraw(e)
	for _, x := range s.sessions {
		if x.entry != e || x.link != nil || x.move() || e.listens {
			continue
		} else if x.giveUp(); x.moving || x.account.Stored() {
			s.conclude(x, nil)
		} else {
			s.conclude(x, errRemoved)
		}
	}
	s.review()
	return e.listener, slices.DeleteFunc(s.sortedLinks(), func(l *link) bool { return l.port.entry != e }), nil
}

// prepareParting decides which links move to another endpoint. On the others a subscriber
// without a place gives back what the publisher will offer again, as in Drain.
func (s *Socket) prepareParting(ctx context.Context, links []*link) {
	ctx, cancel := context.WithTimeout(ctx, outbox.Grace(s.cfg.StallTimeout))
	defer cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	var draining []*link
	for _, l := range links {
		if x := l.session; x.link != l || l.tracked == nil {
			continue
		} else if l.moved = x.move(); !l.moved && s.out == nil && !s.hasPlace(x) {
			x.source.Drain()
			draining = append(draining, l)
		}
	}
	for _, l := range draining {
		for l.session.link == l && !l.session.complete && s.changed.Wait(ctx, &s.mu) == nil {
			continue
		}
	}
}

// hasPlace reports whether a subscriber goes on where it has stopped if it dials the peer again.
func (s *Socket) hasPlace(x *Session) bool {
	return x.account.Stored() || s.out == nil && s.cfg.Name != ""
}

// move hands the session to an endpoint that stands by for its peer, and reports whether there is one.
func (x *Session) move() bool {
	for p, last := range x.twins {
		if p.ctx.Err() == nil && time.Since(last) < 4*maxRedial { // it is still trying
			x.entry, x.moving = p.entry, true
			return true
		}
	}
	return false
}

func (s *Socket) entryOf(addr address.Address) (found *entry) {
	for _, e := range s.entries {
		if e.key == addr.Key() {
			return e
		} else if e.url == addr.Key() && found == nil {
			found = e
		}
	}
	return found
}

// awaitFirstAttempts gives endpoints that have just been added a moment to find out whether
// they lead to the same peers as the one that goes.
func (s *Socket) awaitFirstAttempts(ctx context.Context, going address.Address) {
	ctx, cancel := context.WithTimeout(ctx, outbox.Grace(s.cfg.StallTimeout))
	defer cancel()
	untried := func(e *entry) bool {
		fresh := len(e.ports) == 0 && e.err == nil
		for _, p := range e.ports {
			fresh = fresh || !p.tried && p.mangos != nil
		}
		return fresh && !e.listens && e != s.entryOf(going)
	}
	for !s.closing && slices.ContainsFunc(s.entries, untried) && s.changed.Wait(ctx, &s.mu) == nil {
		continue
	}
}
