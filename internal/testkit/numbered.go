package testkit

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
)

var noise = func() []byte {
	b := make([]byte, 1<<16)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

// filler is what follows the number in message n, over and over.
func filler(n int) []byte { return noise[n%1000*31%1000:] }

// Payload returns message number n with a size of at least 8. All of its content
// follows from n, so that Number can detect damage anywhere.
func Payload(n, size int) []byte {
	p := binary.BigEndian.AppendUint64(make([]byte, 0, size), uint64(n))
	for from := filler(n); len(p) < size; {
		p = append(p, from[:min(len(from), size-len(p))]...)
	}
	return p
}

// Number is the reverse of Payload.
func Number(payload []byte) (int, error) {
	if len(payload) >= 8 && binary.BigEndian.Uint64(payload) < 1<<31 {
		n, rest := int(binary.BigEndian.Uint64(payload)), payload[8:]
		for bytes.HasPrefix(rest, filler(n)) {
			rest = rest[len(filler(n)):]
		}
		if bytes.HasPrefix(filler(n), rest) {
			return n, nil
		}
	}
	return 0, fmt.Errorf("a damaged message of %d bytes: %.40x", len(payload), payload)
}

// Is returns an error unless payload is message number n of the given size.
func Is(payload []byte, n, size int) error {
	got, err := Number(payload)
	if err == nil && (got != n || len(payload) != size) {
		err = fmt.Errorf("got message %d of %d bytes, want %d of %d", got, len(payload), n, size)
	}
	return err
}

// MixedSize spreads sizes from 8 bytes to 600 KiB, most of them small.
func MixedSize(n int) int {
	h := uint32(n+1) * 2654435761
	limit := []uint32{600 << 10, 70 << 10, 5000, 5000}
	if int(h>>26) < len(limit) {
		return 8 + int(h%limit[h>>26])
	}
	return 8 + int(h%200)
}
