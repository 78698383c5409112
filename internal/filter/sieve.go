package filter

import "encoding/binary"

// A Sieve applies a format and a set to bodies. It is not safe for concurrent use.
type Sieve struct {
	Set
	Format Format
	// FirstUnwanted is the start of the first body that no pattern has matched.
	FirstUnwanted []byte
}

// NewSieve returns a sieve with these patterns.
func NewSieve(format Format, patterns []Pattern) *Sieve {
	s := &Sieve{Format: format}
	for _, p := range patterns {
		s.Add(p)
	}
	return s
}

// Repeats reports that a body is wanted because it has the last wanted one's topic, if
// that was shorter than a word. It spares such topics the search. False proves nothing.
func (s *Sieve) Repeats(body []byte) (separator int, wanted bool) {
	g := &s.recent
	return g.length, len(body) >= 8 && binary.LittleEndian.Uint64(body)&g.mask == g.word && g.sure
}

// Wants reports whether the set wants a body, given what Format.Find says of it.
func (s *Sieve) Wants(body []byte, separator int) bool {
	stem := separator // what prefixes apply to
	if separator < 0 {
		stem = len(body)
	}
	if s.exact.has(body, max(separator, 0)) || len(s.groups) > 0 && s.shortest(body, stem) >= 0 ||
		len(s.index.forks) > 0 && s.index.Match(body, separator, func([]struct{}) bool { return true }) {
		if uint(separator) < 8 || s.Format.Raw && s.WantsAll() {
			mask := uint64(1)<<(8*(separator+1)) - 1
			s.recent = group{length: separator, word: padded(body) & mask, mask: mask, sure: true}
		}
		return true
	}
	if s.FirstUnwanted == nil {
		s.FirstUnwanted = append([]byte{}, body[:min(len(body), 1<<10)]...)
	}
	return false
}

// Passes is Wants for any body. A nil sieve passes all.
func (s *Sieve) Passes(body []byte) bool { return s == nil || s.Wants(body, s.Format.Find(body)) }

// SurelyWants is the part of Wants that can be inlined, which knows only of a lone
// shortest prefix of up to eight bytes, and of longer topics. False proves nothing.
func (s *Sieve) SurelyWants(body []byte, separator int) bool {
	g := &s.first
	return len(body) >= 8 && binary.LittleEndian.Uint64(body)&g.mask == g.word && g.sure && separator >= 8
}
