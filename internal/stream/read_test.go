package stream

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"

	"github.com/mangrove-sp/mangrove/internal/netconn"
	"github.com/mangrove-sp/mangrove/internal/wire"
	ourws "github.com/mangrove-sp/mangrove/internal/ws"
)

// A script is a connection that delivers its data in pieces of a fixed size,
// with an interruption before each.
type script struct {
	net.Conn
	data   []byte
	piece  int
	paused bool
}

func (s *script) Read(p []byte) (int, error) {
	if s.paused = !s.paused; s.paused {
		return 0, os.ErrDeadlineExceeded
	}
	if len(s.data) == 0 {
		return 0, io.EOF
	}
	n := copy(p[:min(len(p), s.piece)], s.data)
	s.data = s.data[n:]
	return n, nil
}

func (*script) Write(p []byte) (int, error)      { return len(p), nil }
func (*script) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (*script) SetReadDeadline(time.Time) error  { return nil }
func (*script) SetWriteDeadline(time.Time) error { return nil }

// readAll keeps every run until the end, as an inbox may.
func readAll(data []byte, piece, limit int, webSocket bool) (bodies [][]byte, err error) {
	kernel, framing := netconn.New(&script{data: data, piece: piece}), Framing(TCP)
	if webSocket {
		framing = ourws.New(kernel, ws.StateServerSide, nil, limit)
	}
	c := New(kernel, kernel, framing, limit, NewBudget(time.Second))
	for {
		run, err := c.Read()
		if err != nil && !errors.Is(err, wire.ErrInterrupted) {
			return bodies, err
		}
		bodies = slices.AppendSeq(bodies, run.Bodies())
	}
}

func fragment(op ws.OpCode, fin bool, payload []byte) []byte {
	return ws.MustCompileFrame(ws.MaskFrame(ws.NewFrame(op, fin, payload)))
}

// FuzzRoundTrip makes valid streams, with sizes and cuts chosen by the fuzzer.
func FuzzRoundTrip(f *testing.F) {
	f.Add([]byte{0, 1, 66, 255, 0, 200, 3}, uint16(1000))
	f.Add([]byte{5, 0, 0, 9}, uint16(0))
	f.Fuzz(func(t *testing.T, sizes []byte, piece uint16) {
		const limit = 255 * 255 * 5
		var want [][]byte
		var tcp, web []byte
		for i, size := range sizes[:min(len(sizes), 12)] {
			body := bytes.Repeat([]byte{byte(i), 1, 2, 3, size}, int(size)*int(size))
			want, tcp = append(want, body), append(binary.BigEndian.AppendUint64(tcp, uint64(len(body))), body...)
			op := ws.OpBinary
			for range i % 4 { // so some have several fragments, and some an empty last one
				part := body[:len(body)/(1+int(piece)%3)]
				web = slices.Concat(web, fragment(op, false, part), fragment(ws.OpPing, true, []byte("ping")))
				op, body = ws.OpContinuation, body[len(part):]
			}
			web = append(web, fragment(op, true, body)...)
		}
		for webSocket, stream := range map[bool][]byte{false: tcp, true: web} {
			got, err := readAll(stream, 1+int(piece)+len(stream)/2000, limit, webSocket)
			if !errors.Is(err, io.EOF) || !slices.EqualFunc(got, want, bytes.Equal) {
				t.Fatalf("WebSocket %v: %d of %d messages, %v", webSocket, len(got), len(want), err)
			}
		}
	})
}

// FuzzWebSocket compares arbitrary streams with the library's own reader.
func FuzzWebSocket(f *testing.F) {
	const limit = 50
	f.Add(slices.Concat(fragment(ws.OpBinary, true, []byte("ok")), fragment(ws.OpBinary, true, make([]byte, limit+1))), uint8(200))
	f.Add(slices.Concat(fragment(ws.OpText, false, make([]byte, limit)), fragment(ws.OpContinuation, true, nil), fragment(ws.OpClose, true, nil)), uint8(0))
	f.Add(fragment(ws.OpBinary, false, []byte("never finished")), uint8(3))
	f.Fuzz(func(t *testing.T, data []byte, piece uint8) {
		var want [][]byte
		closed := errors.New("closed")
		control := func(h ws.Header, r io.Reader) error {
			if n, _ := io.Copy(io.Discard, r); h.OpCode == ws.OpClose || n < h.Length {
				return closed
			}
			return nil
		}
		for reference := (wsutil.Reader{Source: bytes.NewReader(data), State: ws.StateServerSide, OnIntermediate: control}); ; {
			h, err := reference.NextFrame()
			if err == nil && h.OpCode.IsControl() {
				if control(h, &reference) == nil {
					continue
				}
				break
			}
			var body []byte
			if err == nil {
				body, err = io.ReadAll(&reference)
			}
			if err != nil || len(body) > limit {
				break
			}
			want = append(want, body)
		}
		if got, err := readAll(data, 1+int(piece), limit, true); !slices.EqualFunc(got, want, bytes.Equal) {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
	})
}
