package filter

import "encoding/binary"

// A Sieve applies a format and a set to bodies. It is not safe for concurrent use.
type Sieve struct {
	Set
	Format Format
	// FirstUnwanted is the start of the first body that no pattern has matched.
	FirstUnwanted []byte
}

// Wants reports whether the set wants a body, given what Format.Find says of it.
func (s *Sieve) Wants(body []byte, separator int) bool {
	stem := separator // what prefixes apply to
	if separator < 0 {
		stem = len(body)
	}
	if s.exact.has(body, max(separator, 0)) || len(s.groups) > 0 && s.shortest(body, stem) >= 0 {
		return true
	}
	if s.FirstUnwanted == nil {
		s.FirstUnwanted = append([]byte{}, body[:min(len(body), 1<<10)]...)
	}
	return false
}

// SurelyWants is the part of Wants that can be inlined, which knows only of a lone
// shortest prefix of up to eight bytes. False proves nothing.
func (s *Sieve) SurelyWants(body []byte, separator int) bool {
	g := &s.first
	return len(body) >= 8 && binary.LittleEndian.Uint64(body)&g.mask == g.word && uint(separator) >= uint(g.length) && g.sure
}
