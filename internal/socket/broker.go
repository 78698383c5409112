package socket

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/mangrove-sp/mangrove/internal/conduit"
	"github.com/mangrove-sp/mangrove/internal/endpoint"
	"github.com/mangrove-sp/mangrove/internal/plain"
	"github.com/mangrove-sp/mangrove/internal/track"
	"github.com/mangrove-sp/mangrove/transport"
)

// The mem:// broker only introduces: it links each publisher of a name with
// each subscriber by a conduit. Buffering, filtering and every policy are the
// sockets' own, just as on the network.
var broker = struct {
	sync.Mutex
	members map[string]map[*port]struct{}
}{members: map[string]map[*port]struct{}{}}

func (p *port) joinBroker() {
	var others []*port
	url := p.entry.url
	broker.Lock()
	if broker.members[url] == nil {
		broker.members[url] = map[*port]struct{}{}
	}
	for other := range broker.members[url] {
		others = append(others, other)
	}
	broker.members[url][p] = struct{}{}
	broker.Unlock()
	context.AfterFunc(p.ctx, func() {
		broker.Lock()
		defer broker.Unlock()
		if delete(broker.members[url], p); len(broker.members[url]) == 0 {
			delete(broker.members, url)
		}
	})

	for _, other := range others {
		if p.cfg.Protocol == Pub && other.cfg.Protocol == Sub {
			introduce(p, other, url)
		} else if p.cfg.Protocol == Sub && other.cfg.Protocol == Pub {
			introduce(other, p, url)
		}
	}
}

// introduce links two sockets now if both agree, and tries again after a
// refusal or whenever the link ends.
func introduce(pub, sub *port, url string) {
	if pub.ctx.Err() != nil || sub.ctx.Err() != nil {
		return
	}
	meet := meetTracked
	if pub.cfg.PlainSP || sub.cfg.PlainSP {
		meet = meetPlainly
	}
	from, to := meet(pub, sub, url)
	if from == nil || to == nil {
		time.AfterFunc(maxRedial, func() { introduce(pub, sub, url) })
		return
	}
	go func() {
		<-from.done
		<-to.done
		introduce(pub, sub, url)
	}()
}

func meetPlainly(pub, sub *port, url string) (from, to *link) {
	there, back := conduit.New(0, sub.cfg.MaxSize)
	from = plainLink(plain.Direct{Stream: there}, &transport.Peer{Addr: url}, url)
	to = plainLink(plain.Direct{Stream: back}, &transport.Peer{Addr: url}, url)
	for s, l := range map[*port]*link{pub: from, sub: to} {
		if err := s.Vet((*endpoint.Peer)(l.peer)); err != nil {
			s.Failed(url, url, true, err)
			return nil, nil
		}
	}
	sub.attach(to)
	pub.attach(from)
	return from, to
}

// meetTracked has the subscriber dial.
func meetTracked(pub, sub *port, url string) (from, to *link) {
	shake := func(s *port, end *conduit.End, seat func(track.Hello) error) *link {
		peer := &endpoint.Peer{Addr: url}
		a, err := s.Introduce(end, peer, s.cfg.MaxSize, seat)
		if err != nil {
			end.Close(nil)
			s.Failed(url, url, true, err)
			return nil
		}
		l := s.trackedLink(end, a, (*transport.Peer)(peer), url, s.cfg.MaxSize)
		l.direct = true
		s.attach(l)
		return l
	}
	there, back := conduit.New(math.MaxInt, math.MaxInt)
	answered := make(chan *link)
	go func() { answered <- shake(pub, there, func(track.Hello) error { return nil }) }()
	to = shake(sub, back, nil)
	return <-answered, to
}
