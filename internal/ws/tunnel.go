package ws

import (
	"slices"

	"github.com/gobwas/ws"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A Tunnel is a WebSocket as a stream of bytes, in which the bounds of messages
// mean nothing. It takes one reader at a time.
type Tunnel struct{ *Conn }

func (t Tunnel) Read(p []byte) (at int, err error) {
	for at < len(p) && err == nil && (at == 0 || t.in.Buffered() > 0) {
		if t.left > 0 {
			var n int
			n, err = t.readPayload(p[at:])
			at += n
			continue
		}
		h, control, err := t.nextHeader(at == 0)
		switch {
		case err != nil || h == nil:
			return at, err
		case !h.OpCode.IsControl():
			t.left, t.continued = int(min(h.Length, wire.MaxSize)), !h.Fin
		default:
			if err := t.obey(h.OpCode, control); err != nil {
				return at, err
			}
		}
	}
	return at, err
}

// Write sends messages of a size that any proxy passes.
func (t Tunnel) Write(p []byte) (done int, err error) {
	const piece = 64 << 10
	t.writing.Lock()
	defer t.writing.Unlock()
	scratch := wire.NewBuffer(min(piece, len(p)) + ws.MaxHeaderSize)
	defer scratch.Release()
	for part := range slices.Chunk(p, piece) {
		out := append(t.appendHeader(scratch.B[:0], len(part), true, true), part...)
		t.maskOutgoing(out[len(out)-len(part):], 0)
		if _, err := t.conn.Write(out); err != nil {
			return done, err
		}
		done += len(part)
	}
	return done, nil
}
