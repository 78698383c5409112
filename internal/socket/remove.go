package socket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/outbox"
)

var (
	errRemoved = errors.New("its endpoint was removed while it had no link")
	errMoved   = errors.New("its endpoint was removed, and the link goes on through another")
)

// Remove closes an endpoint, and ends its links once they have delivered what was sent.
func (s *Socket) Remove(ctx context.Context, url string) error {
	e, links, err := s.unlist(ctx, url)
	if err != nil {
		return err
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
	for _, l := range links {
		if err != nil && l.plain != nil {
			l.plain.Abort()
		}
	}
	s.sayBye(ctx, links, final)
	for _, p := range e.ports { // they no longer change
		<-p.done
	}
	return err
}

// unlist withdraws the entry of a URL, and returns those of its links that are to say goodbye.
func (s *Socket) unlist(ctx context.Context, url string) (e *entry, leaving []*link, err error) {
	addr, err := address.Parse(url)
	if err != nil {
		return nil, nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.awaitFirstAttempts(ctx, addr)
	switch e = s.entryOf(addr); {
	case s.closing:
		return nil, nil, ErrClosed
	case ctx.Err() != nil:
		return nil, nil, ctx.Err()
	case e == nil:
		return nil, nil, fmt.Errorf("remove %s: the socket has no such endpoint", addr)
	}
	s.withdraw(e)
	for _, x := range slices.Collect(maps.Values(s.sessions)) {
		switch standsBy := time.Since(x.twinAt) < 4*maxRedial; {
		case x.entry != e:
		case x.link != nil && standsBy:
			x.link.moved = true
			go x.link.stream.Close(errMoved)
		case x.link != nil, standsBy, e.listens:
		case x.account.Stored():
			s.conclude(x, nil)
		default:
			if s.conclude(x, errRemoved); !s.hasPlace(x) {
				s.forget(x)
			}
		}
	}
	s.review()
	return e, slices.DeleteFunc(s.sortedLinks(), func(l *link) bool { return l.port.entry != e || l.moved }), nil
}

// hasPlace reports whether a subscriber would go on where it has stopped if it dialled the peer again.
func (s *Socket) hasPlace(x *Session) bool {
	return x.account.Stored() || s.out == nil && s.cfg.Name != ""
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
