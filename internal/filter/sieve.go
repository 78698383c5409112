package filter

// A Sieve applies a format and a set to bodies. It is not safe for concurrent use.
type Sieve struct {
	Set
	Format Format
	// FirstUnwanted is the start of the first body that no pattern has matched.
	FirstUnwanted []byte
}

// Judge reports whether the set wants a body, and where its separator is, or -1.
func (s *Sieve) Judge(body []byte) (separator int, wanted bool) {
	separator = s.Format.find(body)
	if wanted = s.all || s.match(body, separator); !wanted && s.FirstUnwanted == nil {
		s.FirstUnwanted = append([]byte{}, body[:min(len(body), 1<<10)]...)
	}
	return separator, wanted
}
