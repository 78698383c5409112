// Package intern turns topics into strings without an allocation for each.
package intern

import "strings"

const blockSize = 2 << 10

// Strings share small blocks of their own, so that a map key pins no payloads.
// It is not safe for concurrent use. The zero value is ready.
type Strings struct {
	block strings.Builder
	last  string
}

// Of copies b to a string.
func (s *Strings) Of(b []byte) string {
	if string(b) != s.last {
		s.add(b)
	}
	return s.last
}

func (s *Strings) add(b []byte) {
	if len(b) > s.block.Cap()-s.block.Len() {
		s.block.Reset()
		s.block.Grow(max(blockSize, len(b)))
	}
	start := s.block.Len()
	s.block.Write(b)
	s.last = s.block.String()[start:]
}
