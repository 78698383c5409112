// Package store keeps a publisher's stream in a directory: its messages in a row
// of segment files, and beside them who has come how far. docs/store.md has the format.
package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
)

// The files of a store, besides its segments.
const (
	stateFile   = "mangrove.state"
	valuesFile  = "mangrove.values"
	lockFile    = "mangrove.lock"
	reserveFile = "mangrove.reserve"
	tempPrefix  = ".tmp-mangrove." // of a file that is about to replace another
	segmentName = "%020d.segment"
)

const (
	magic   = "MANGROVE"
	version = 1
)

var (
	order      = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

const sealSize = len(magic) + 4 + 4

// seal gives content a version and a checksum, and doubles it so that damage in
// one place costs nothing.
func seal(content []byte) []byte {
	b := append(order.AppendUint32([]byte(magic), version), content...)
	return slices.Repeat(order.AppendUint32(b, checksum(b)), 2)
}

var errDamaged = errors.New("both copies are damaged")

func unseal(sealed []byte) (content []byte, err error) {
	if half := len(sealed) / 2; half >= sealSize {
		for b := range slices.Chunk(sealed[:2*half], half) {
			if sum := len(b) - 4; order.Uint32(b[sum:]) == checksum(b[:sum]) && bytes.HasPrefix(b, []byte(magic)) {
				return b[len(magic)+4 : sum], checkVersion(b)
			}
		}
	}
	// A later format need not be sealed alike.
	if err := checkVersion(sealed); err != nil {
		return nil, err
	}
	return nil, errDamaged
}

func checkVersion(b []byte) error {
	if rest, ours := bytes.CutPrefix(b, []byte(magic)); ours && len(rest) >= 4 && order.Uint32(rest) > version {
		return fmt.Errorf("it has format %d, and this release of Mangrove knows only format %d", order.Uint32(rest), version)
	}
	return nil
}

// A header opens a segment.
type header struct {
	first int64   // the number of its first message, which is also its name
	since int64   // the time of the last record before it
	mark  [4]byte // random; it opens each record
}

const headerSize = 2 * (sealSize + 8 + 8 + 4)

func (h header) encode() []byte {
	return seal(append(order.AppendUint64(order.AppendUint64(nil, uint64(h.first)), uint64(h.since)), h.mark[:]...))
}

// noMark is for a segment whose own is lost. Zeros would be found too often.
var noMark = [4]byte{0xfe, 0xfd, 0xfc, 0xfb}

func decodeHeader(b []byte, first int64) (header, error) {
	content, err := unseal(b)
	if err == nil && (len(b) != headerSize || int64(order.Uint64(content)) != first) {
		err = errDamaged
	}
	if err != nil {
		return header{first: first, mark: noMark}, err
	}
	return header{first, int64(order.Uint64(content[8:])), [4]byte(content[16:])}, nil
}

// A record is one run of frames. Its head can be recognised wherever a search
// for it starts, so a segment needs no index, and damage costs only what it has hit.
type record struct {
	offset      int64 // of its head in the segment
	first, time int64 // its first message's number; Unix nanoseconds
	size, count int   // of its frames
	sum         uint32
}

const recordHead = 36

func (r record) last() int64 { return r.first + int64(r.count) - 1 }
func (r record) end() int64  { return r.offset + recordHead + int64(r.size) }

// headSum covers the head's offset too, so a copy of a head in a payload is none.
func headSum(head []byte, offset int64) uint32 {
	return crc32.Update(uint32(offset), castagnoli, head[:recordHead-4])
}

func (h header) appendHead(b []byte, r record) []byte {
	b = order.AppendUint64(order.AppendUint64(append(b, h.mark[:]...), uint64(r.first)), uint64(r.time))
	b = order.AppendUint32(order.AppendUint32(order.AppendUint32(b, uint32(r.size)), uint32(r.count)), r.sum)
	return order.AppendUint32(b, headSum(b[len(b)-(recordHead-4):], r.offset))
}

// parseHead reports whether b, which lies at offset, starts with a record's head.
func (h header) parseHead(b []byte, offset int64) (record, bool) {
	if len(b) < recordHead || [4]byte(b) != h.mark || order.Uint32(b[recordHead-4:]) != headSum(b, offset) {
		return record{}, false
	}
	r := record{offset, int64(order.Uint64(b[4:])), int64(order.Uint64(b[12:])), int(order.Uint32(b[20:])), int(order.Uint32(b[24:])), order.Uint32(b[28:])}
	return r, r.size > 0 && r.count > 0 && r.first >= h.first && r.first <= largest
}
