package socket

import (
	"context"
	"sync"
	"time"

	"github.com/mangrove-sp/mangrove/internal/conduit"
	"github.com/mangrove-sp/mangrove/internal/endpoint"
)

// The mem:// broker only introduces: it links each publisher of a name with
// each subscriber by a conduit. Buffering, filtering and every policy are the
// sockets' own, just as on the network.
var broker = struct {
	sync.Mutex
	members map[string]map[*Socket]struct{}
}{members: map[string]map[*Socket]struct{}{}}

func (s *Socket) joinBroker(url string) {
	var others []*Socket
	broker.Lock()
	if broker.members[url] == nil {
		broker.members[url] = map[*Socket]struct{}{}
	}
	for other := range broker.members[url] {
		others = append(others, other)
	}
	broker.members[url][s] = struct{}{}
	broker.Unlock()
	context.AfterFunc(s.ctx, func() {
		broker.Lock()
		defer broker.Unlock()
		if delete(broker.members[url], s); len(broker.members[url]) == 0 {
			delete(broker.members, url)
		}
	})

	for _, other := range others {
		if s.cfg.Protocol == Pub && other.cfg.Protocol == Sub {
			introduce(s, other, url)
		} else if s.cfg.Protocol == Sub && other.cfg.Protocol == Pub {
			introduce(other, s, url)
		}
	}
}

// introduce links two sockets now if both agree, and tries again after a
// refusal or whenever the link breaks.
func introduce(pub, sub *Socket, url string) {
	if pub.ctx.Err() != nil || sub.ctx.Err() != nil {
		return
	}
	there, back := conduit.New(0, sub.cfg.MaxSize)
	from, to := directLink(there, url), directLink(back, url)
	for s, l := range map[*Socket]*Link{pub: from, sub: to} {
		if err := s.Vet((*endpoint.Peer)(l.Peer)); err != nil {
			s.Failed(url, url, true, err)
			time.AfterFunc(maxRedial, func() { introduce(pub, sub, url) })
			return
		}
	}
	sub.attach(to, readAhead)
	pub.attach(from, 0)
	go func() {
		<-from.done
		<-to.done
		introduce(pub, sub, url)
	}()
}
