// Package intern copies topics and payloads to memory that the collector owns,
// without an allocation for each.
package intern

import (
	"bytes"
	"unsafe"
)

// A block is what is left of an allocation that many copies share.
type block struct {
	bytes []byte
	used  int
}

// room returns the unused bytes, which are at least need. Blocks grow up to most,
// so that a quiet receiver stays small.
func (b *block) room(need, most int) []byte {
	if need > len(b.bytes)-b.used {
		b.bytes, b.used = make([]byte, max(need, min(4*len(b.bytes), most))), 0
	}
	return b.bytes[b.used:]
}

// What is no longer than these is copied with what follows it, which needs no
// branch on its length.
type (
	shortText    = [32]byte
	shortPayload = [128]byte
)

// Strings share small blocks of their own, so that a map key pins no payloads.
// It is not safe for concurrent use. The zero value is ready.
type Strings struct {
	block
	long string // the last text that was not short
}

// Of copies b to a string.
func (s *Strings) Of(b []byte) string { return s.Start(b, len(b)) }

// Start copies the first n bytes of b to a string.
func (s *Strings) Start(b []byte, n int) string {
	const most = 4 << 10
	long := n > len(shortText{})
	if long && string(b[:n]) == s.long {
		return s.long
	}
	free := s.room(max(n, len(shortText{})), most)
	if s.used += n; !long && len(b) >= len(shortText{}) {
		text := shortText(b)
		*(*shortText)(free) = text
	} else {
		copy(free, b[:n])
	}
	text := unsafe.String(&free[0], n) // these bytes never change again
	if long {
		s.long = text
	}
	return text
}

// Payloads share blocks of up to 32 KiB, unless they are large. It is not safe for
// concurrent use. The zero value is ready.
type Payloads struct{ block }

// Start copies the first n bytes of b. Appending to the copy never touches a neighbour.
func (p *Payloads) Start(b []byte, n int) []byte {
	const most = 32 << 10
	if n > most/8 {
		return bytes.Clone(b[:n])
	}
	free := p.room(max(n, len(shortPayload{})), most)
	if p.used += n; n <= len(shortPayload{}) && len(b) >= len(shortPayload{}) {
		*(*shortPayload)(free) = shortPayload(b)
	} else {
		copy(free, b[:n])
	}
	return free[:n:n]
}
