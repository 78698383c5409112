package filter

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"strings"
)

// Topics are short and differ in length. For them a few words of arithmetic beat
// the standard searches, which are built for long texts and branch on the length.

const ones, highs = 0x0101010101010101, 0x8080808080808080

// zeros sets the high bit of w's first zero byte, and perhaps of later bytes.
func zeros(w uint64) uint64 { return (w - ones) &^ w & highs }

// gather packs the high bits of eight bytes into one byte.
func gather(w uint64) uint64 { return w * 0x0002040810204081 >> 56 }

// find returns where a body's separator is, or -1.
func (f Format) find(body []byte) int {
	if f.Raw {
		return -1
	}
	if sep, word := ones*uint64(f.Sep), binary.LittleEndian; len(body) >= 32 {
		found := gather(zeros(word.Uint64(body)^sep)) | gather(zeros(word.Uint64(body[8:])^sep))<<8 |
			gather(zeros(word.Uint64(body[16:])^sep))<<16 | gather(zeros(word.Uint64(body[24:])^sep))<<24
		if found != 0 {
			return bits.TrailingZeros64(found)
		}
	}
	return bytes.IndexByte(body, f.Sep)
}

// Allows reports whether a topic is free of the separator.
func (f Format) Allows(topic string) bool {
	switch last := len(topic) - 8; {
	case f.Raw:
	case last > 24:
		return strings.IndexByte(topic, f.Sep) < 0
	case last >= 0: // four words that overlap as they must
		sep := ones * uint64(f.Sep)
		return zeros(wordOf(topic)^sep)|zeros(wordOf(topic[last/3:])^sep)|zeros(wordOf(topic[last-last/3:])^sep)|zeros(wordOf(topic[last:])^sep) == 0
	default:
		for i := range len(topic) {
			if topic[i] == f.Sep {
				return false
			}
		}
	}
	return true
}

// wordOf reads the first eight bytes.
func wordOf(s string) uint64 { return binary.LittleEndian.Uint64([]byte(s[:8])) }
