package socket

import (
	"fmt"

	"github.com/mangrove-sp/mangrove/internal/filter"
)

// permit asks what a link's peer may see. It is called without the lock.
func (s *Socket) permit(l *link) error {
	if s.cfg.Permit == nil {
		return nil
	}
	patterns, err := s.cfg.Format.Parse(s.cfg.Permit(l.peer))
	if err != nil {
		return fmt.Errorf("the peer was refused, because Permit has returned a %w", err)
	}
	if sieve := filter.NewSieve(s.cfg.Format, patterns); !sieve.WantsAll() {
		l.permit = sieve
	}
	return nil
}
