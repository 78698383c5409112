package socket

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/transport"
)

// watch keeps a port for each address of an entry's name, until the entry ends.
func (s *Socket) watch(e *entry, addr address.Address) {
	network, pause := strings.Replace(addr.Network, "tcp", "ip", 1), time.Duration(0)
	for late := false; await.Pause(e.ctx, pause) == nil; {
		ctx, cancel := context.WithTimeout(e.ctx, s.cfg.HandshakeTimeout)
		found, err := net.DefaultResolver.LookupNetIP(ctx, network, addr.Host)
		cancel()
		if err != nil && e.ctx.Err() == nil {
			s.mu.Lock()
			e.err = err
			s.mu.Unlock()
			s.report.failure(transport.Event{Kind: transport.Failed, Endpoint: e.url, Peer: &transport.Peer{Addr: e.url}, Err: err}, true)
		}
		// A resolver that fails says nothing of the fleet. One that knows no such name does.
		if failure, _ := errors.AsType[*net.DNSError](err); err == nil || failure != nil && failure.IsNotFound {
			var ips []string
			for _, ip := range found {
				ips = append(ips, ip.Unmap().String())
			}
			for _, p := range s.follow(e, ips, late) {
				_ = p.dial(addr.Key()) // it fails only if the port has ended
			}
			late = true
		}
		if pause = max(s.cfg.StallTimeout/10, minRedial); len(found) == 0 {
			pause = min(pause, maxRedial)
		}
	}
}

// follow returns ports for the new addresses. One that has left the name keeps its link,
// because a replica is taken off the list before it has sent its last message. It is given
// up once it has been found twice in a row with neither.
func (s *Socket) follow(e *entry, ips []string, late bool) (fresh []*port) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ip, p := range e.ports {
		idle := p.linked == 0 && !slices.Contains(ips, ip)
		if idle && p.unlisted {
			p.cancel()
			delete(e.ports, ip)
			s.review()
		}
		p.unlisted = idle
	}
	for _, ip := range ips {
		if e.ports[ip] == nil && e.ctx.Err() == nil {
			p := s.newPort(e, ip, true)
			p.late, fresh = late, append(fresh, p)
		}
	}
	return fresh
}
