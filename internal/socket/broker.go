package socket

import (
	"context"
	"sync"

	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/transport"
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

// introduce links two sockets now, and again whenever the link breaks.
func introduce(pub, sub *Socket, url string) {
	for _, s := range []*Socket{pub, sub} {
		if s.ctx.Err() != nil {
			return
		}
		if s.cfg.Accept != nil {
			if err := s.cfg.Accept(&transport.Peer{Addr: url}); err != nil {
				s.Failed(url, url, err)
				return
			}
		}
	}
	conduit := wire.NewConduit(sub.cfg.MaxSize)
	from := &link{stream: conduit.Sender(), endpoint: url, peer: &transport.Peer{Addr: url}}
	to := &link{stream: conduit, endpoint: url, peer: &transport.Peer{Addr: url}}
	sub.attach(to, readAhead)
	pub.attach(from, 0)
	go func() {
		<-from.done
		<-to.done
		introduce(pub, sub, url)
	}()
}
