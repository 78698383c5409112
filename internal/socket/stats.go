package socket

import (
	"github.com/mangrove-sp/mangrove/internal/inbox"
	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/transport"
)

// Stats returns the socket's figures.
func (s *Socket) Stats() transport.Stats {
	s.mu.Lock()
	links := s.sortedLinks()
	stats := transport.Stats{Left: s.joined - int64(len(links)), Reconnects: s.reconnects}
	for _, e := range s.entries {
		stats.Endpoints = append(stats.Endpoints, e.stats())
	}
	s.mu.Unlock()

	var sent outbox.Totals
	var received inbox.Counts
	if s.out != nil {
		sent = s.out.Totals()
	}
	if s.in != nil {
		received = s.in.Totals()
	}
	stats.Traffic = traffic(sent.Counts, received)
	stats.Discarded, stats.Evicted, stats.CutOff = sent.Discarded, sent.Evicted, sent.CutOff
	for _, l := range links {
		if l.place != nil {
			sent.Counts = l.place.Counts()
		}
		if l.session.source != nil {
			received = l.session.source.Counts()
		}
		peer := l.vitals()
		peer.Traffic = traffic(sent.Counts, received)
		stats.Peers = append(stats.Peers, peer)
	}
	return stats
}

func (l *link) vitals() transport.PeerStats {
	stats, newest := transport.PeerStats{Peer: l.peer, Endpoint: l.endpoint}, int64(0)
	if l.tracked != nil {
		stats.RoundTrip, stats.LastHeard, newest = l.tracked.Vitals()
	} else {
		stats.LastHeard = l.plain.LastHeard()
	}
	if l.place != nil {
		stats.Lag = l.place.Lag()
	} else if l.tracked != nil {
		received, taken, _ := l.session.source.Position()
		stats.Lag = max(newest, received) - taken
	}
	return stats
}

func traffic(out outbox.Counts, in inbox.Counts) transport.Traffic {
	return transport.Traffic{
		Accepted: out.Accepted(), Sent: out.Sent, SentBytes: out.SentBytes,
		Waiting: out.Waiting, WaitingBytes: out.WaitingBytes, Dropped: out.Dropped, Lost: out.Lost,
		Received: in.Received, ReceivedBytes: in.ReceivedBytes, Filtered: in.Filtered, Gaps: in.Gaps,
	}
}
