package filter

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
)

// texts maps strings to values. The short ones that topics mostly are take no call to
// hash or to compare. The zero value is empty.
type texts[V any] struct {
	buckets []*text[V] // a power of two, and several for each text
	count   int
}

type text[V any] struct {
	digest
	value V
	next  *text[V]
	text  string
}

// A digest of up to three words is all of its text. A longer text's has a hash.
type digest struct {
	first, middle, last uint64
	length              int
}

const longestDigest = 24

// The seeds keep anybody from choosing texts that share a bucket.
var (
	seed  = maphash.MakeSeed()
	seeds = [3]uint64{rand.Uint64(), rand.Uint64(), rand.Uint64()}
)

// padded reads the first eight bytes, with zeros for those that b lacks.
func padded(b []byte) (word uint64) {
	if len(b) >= 8 {
		return binary.LittleEndian.Uint64(b)
	}
	for i, c := range b {
		word |= uint64(c) << (8 * i)
	}
	return word
}

func mix(a, b uint64) uint64 {
	high, low := bits.Mul64(a, b)
	return high ^ low
}

// find returns the link that leads to the first n bytes of b, or else the nil that
// ends their bucket. There must be buckets.
func (t *texts[V]) find(b []byte, n int) (link **text[V], d digest) {
	switch d.length = n; {
	case n < 8:
		d.first = padded(b) & (1<<(8*uint(n)) - 1)
	case n <= longestDigest:
		word := binary.LittleEndian
		d.first, d.middle, d.last = word.Uint64(b), word.Uint64(b[uint(n)/2-4:]), word.Uint64(b[n-8:])
	default:
		d.first = maphash.Bytes(seed, b[:n])
	}
	hash := mix(mix(d.first^seeds[0], d.middle^seeds[1])+uint64(n), d.last^seeds[2])
	for link = &t.buckets[hash&uint64(len(t.buckets)-1)]; *link != nil; link = &(*link).next {
		e := *link
		if (e.first^d.first)|(e.middle^d.middle)|(e.last^d.last) == 0 && e.length == n && (n <= longestDigest || e.text == string(b[:n])) {
			break
		}
	}
	return link, d
}

// get returns the entry for the first n bytes of b, or nil.
func (t *texts[V]) get(b []byte, n int) *text[V] {
	if t.count == 0 {
		return nil
	}
	link, _ := t.find(b, n)
	return *link
}

func (t *texts[V]) has(b []byte, n int) bool { return t.get(b, n) != nil }

// add returns the value of s, which is zero if s is new.
func (t *texts[V]) add(s string) *V {
	if 4*t.count >= len(t.buckets) {
		old := *t
		*t = texts[V]{buckets: make([]*text[V], max(2*len(old.buckets), 4))}
		for e := range old.all {
			*t.add(e.text) = e.value
		}
	}
	link, d := t.find([]byte(s), len(s))
	if *link == nil {
		*link, t.count = &text[V]{digest: d, text: s}, t.count+1
	}
	return &(*link).value
}

// remove removes s, which must be there.
func (t *texts[V]) remove(s string) {
	link, _ := t.find([]byte(s), len(s))
	*link, t.count = (*link).next, t.count-1
}

func (t *texts[V]) all(yield func(*text[V]) bool) {
	for _, e := range t.buckets {
		for ; e != nil; e = e.next {
			if !yield(e) {
				return
			}
		}
	}
}
