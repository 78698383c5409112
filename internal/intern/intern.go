// Package intern turns topics into strings without an allocation for each.
package intern

import "unsafe"

const blockSize = 4 << 10

// A short text is copied with what follows it, which needs no branch on its length.
type short = [32]byte

// Strings share small blocks of their own, so that a map key pins no payloads.
// It is not safe for concurrent use. The zero value is ready.
type Strings struct {
	block []byte // its bytes never change once a string has them
	used  int
	long  string // the last text that was not short
}

// Of copies b to a string.
func (s *Strings) Of(b []byte) string { return s.Start(b, len(b)) }

// Start copies the first n bytes of b to a string.
func (s *Strings) Start(b []byte, n int) string {
	if n > len(short{}) && string(b[:n]) == s.long {
		return s.long
	}
	if need := max(n, len(short{})); need > len(s.block)-s.used {
		s.block, s.used = make([]byte, max(need, min(2*len(s.block), blockSize))), 0
	}
	free := s.block[s.used:]
	if s.used += n; n <= len(short{}) && len(b) >= len(short{}) {
		*(*short)(free) = short(b)
		return unsafe.String(&free[0], n)
	}
	text := unsafe.String(&free[0], copy(free, b[:n]))
	if n > len(short{}) {
		s.long = text
	}
	return text
}
