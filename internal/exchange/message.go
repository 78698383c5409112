package exchange

import (
	"encoding/binary"

	"github.com/mangrove-sp/mangrove/internal/track"
)

// The kinds of message on a tracked lane, with their two numbers. Tasks carry no ids: both ends count.
const (
	kindTask    = 't' // a job's attempts so far and its care; or a call's time limit in µs, and mayMove
	kindCancel  = 'c' // id
	kindReport  = 'w' // window, started; then the first and last ids of stretches that are done
	kindReply   = 'r' // id
	kindFailure = 'e' // id; then text
	kindBack    = 'b' // first and last id
	kindLeaving = 'l' // started
)

// How much care a job needs, because workers have died that may have had it.
const (
	careNone  = iota
	careTell  // its start is told before it runs
	careAlone // and nothing runs beside it
)

// mayMove says that a call has other servers to go to, if it has to wait at this one.
const mayMove = 1

type message struct {
	kind byte
	a, b int64
	rest []byte
}

func appendHeader(to []byte, kind byte, a, b int64) []byte { return appendPair(append(to, kind), a, b) }

func appendPair(to []byte, a, b int64) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(to, uint64(a)), uint64(b))
}

// parse reads a message. Its rest lies in body.
func (m *message) parse(body []byte) error {
	if len(body) == 0 {
		return track.Violation("it sent an empty message")
	}
	if m.kind, m.rest = body[0], body[1:]; len(body) >= 3 && body[1]|body[2] < 0x80 {
		m.a, m.b, m.rest = int64(body[1]), int64(body[2]), body[3:]
		return nil
	}
	return m.nextPair()
}

// nextPair moves two numbers from the rest to a and b.
func (m *message) nextPair() error {
	a, i := binary.Uvarint(m.rest)
	b, j := binary.Uvarint(m.rest[max(i, 0):])
	if i <= 0 || j <= 0 || a|b >= 1<<62 {
		return track.Violation("the numbers in its message of kind %q are malformed", m.kind)
	}
	m.a, m.b, m.rest = int64(a), int64(b), m.rest[i+j:]
	return nil
}

// On a plain lane a request starts with a trace: four bytes for each device on its way, and
// four for its id, which has this bit. The reply starts with the same.
const idBit = 1 << 31

// cutTrace returns no trace for a malformed request.
func cutTrace(body []byte) (trace, payload []byte) {
	const mostHops = 32
	for end := 4; end <= min(len(body), 4*mostHops); end += 4 {
		if binary.BigEndian.Uint32(body[end-4:])&idBit != 0 {
			return body[:end], body[end:]
		}
	}
	return nil, nil
}
