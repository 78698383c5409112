package filter

// A Sieve applies a format and a set to a stream of bodies. Messages tend to
// come in runs of one topic, so it remembers how the last body began: for one
// that begins alike, a comparison replaces the split and the lookups. It is
// not safe for concurrent use.
type Sieve struct {
	// The verdict on the last body.
	Wanted   bool
	TopicLen int
	HeadLen  int // where the payload starts

	Format Format
	set    Set
	head   []byte
	known  bool // the verdict holds for every body that starts with head
}

// Repeats reports whether the last verdict holds for body. If not, call Judge.
func (s *Sieve) Repeats(body []byte) bool {
	return s.known && len(body) >= len(s.head) && string(body[:len(s.head)]) == string(s.head)
}

// Judge gives the verdict on body.
func (s *Sieve) Judge(body []byte) {
	topic, payload := s.Format.Split(body)
	s.Wanted, s.TopicLen, s.HeadLen = s.set.Match(topic, payload), len(topic), len(body)-len(payload)
	s.head, s.known = append(s.head[:0], body[:s.HeadLen]...), topic != nil || s.Format.Raw && s.set.all
}

// Edit returns the set, for changing.
func (s *Sieve) Edit() *Set {
	s.known = false
	return &s.set
}
