package simulation

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/socket"
	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/transport"
)

// FuzzFrames has a stranger follow a script on a tracked link, beside an honest
// peer that must get everything. In a script a frame's kind is followed by one
// byte for each of its numbers, so that mutations stay near what is valid.
func FuzzFrames(f *testing.F) {
	for protocol := range byte(3) {
		f.Add(protocol, []byte("R\x00\x00\x00\xff\x01.R\x02\x01\x00\xff\x03.~\x01\x02\x01R\x02\x02\x00\xff\x09.Q\x00\x00"))
		f.Add(protocol, []byte("S\x00\x00.dd.K\x09\x01\x01\x00V\x05.B\x01A\x09\x00.~\x00\x00\x00d.T\x02\x01E\x00.Q\x09\x00"))
		f.Add(protocol, []byte("W|\x01\x00\x00R\x00\x00\x00\xff\x01..N|\x00\x02\x00\x00.W|\x02\x00\x00."))
		f.Add(protocol, []byte("S\x00\x00\x00\x00\x00.F\x09\x05.Y\x01C\x00\x01P\x01\x01\x09."))
		f.Add(protocol, []byte("Z\x01!\x00\x00\x00\x00\x00\x00\x00\x01x"))
	}
	f.Fuzz(func(t *testing.T, protocol byte, script []byte) {
		synctest.Test(t, func(t *testing.T) {
			h := &host{net: &network{listeners: map[string]*listener{}, capacity: 1 << 30, nextFault: func() *fault { return nil }}}
			kinds := [][2]mangos.ProtocolInfo{{socket.Pub, socket.Sub}, {socket.Sub, socket.Pub}, {socket.Pair0, socket.Pair0}}[protocol%3]
			ctx := Within(t, time.Hour)
			var socks [2]*socket.Socket
			for i, kind := range kinds {
				cfg := socket.Config{Protocol: kind, Format: filter.Format{Raw: true}, Network: h, Drop: protocol&4 != 0 && kind == socket.Pub}
				if cfg.AtSource = protocol&8 != 0; protocol&16 != 0 && kind == socket.Pub {
					cfg.Retain = 1 << 20
				}
				cfg.Logger = slog.New(slog.DiscardHandler)
				s, err := socket.New(cfg)
				if OK(t, err); kind == socket.Sub {
					OK(t, s.Subscribe(ctx, []filter.Pattern{{Prefix: true}}, true))
				}
				if socks[i] = s; i == 0 || kind != socket.Pair0 { // a pair has room for the stranger alone
					OK(t, s.Open(ctx, "tcp://10.0.0.1:1", []socket.Verb{socket.Listen, socket.Dial}[i]))
				}
			}
			from, to := socks[protocol%3%2], socks[1-protocol%3%2]
			synctest.Wait()
			sent := follow(t, h, kinds[1].Self, script, func(n int) { OK(t, from.Send(ctx, "", Payload(n, 8))) })
			for n := 0; n < sent && kinds[0] != socket.Pair0; {
				_, payload, sender, _, err := to.Inbox().Recv(ctx)
				if gap, ok := errors.AsType[*transport.GapError](err); ok && gap.Peer.Stream != from.Stream() {
					continue
				}
				if OK(t, err); sender.Peer.Stream == from.Stream() {
					OK(t, Is(payload, n, 8))
					n++
				}
			}
			for _, s := range socks {
				if err := s.Shutdown(ctx); errors.Is(err, context.DeadlineExceeded) {
					t.Errorf("Close hangs: %v", err)
				}
			}
			time.Sleep(time.Minute)
		})
	})
}

// follow plays the stranger, and returns how often its script has called send.
func follow(t *testing.T, h *host, protocol uint16, script []byte, send func(n int)) (sent int) {
	numbers := func(count int) (n []uint64) {
		for ; count > 0 && len(script) > 0; count, script = count-1, script[1:] {
			n = append(n, uint64(script[0]))
		}
		return n
	}
	var c io.WriteCloser
	dial := func(join []byte) {
		var err error
		c, err = h.Dial(t.Context(), "10.0.0.1:1")
		OK(t, err)
		hello := Introduction(protocol, 1)
		Write(t, c, hello[:len(hello)-len(Control('J', 0, 0, 0, 0, 0, 0, 0, 0))], join)
	}
	dial(Control('J', 0, 0, 0, 0, 0, 0, 0, 0))
	for len(script) > 0 && sent < 100 {
		var out []byte
		switch kind := byte(numbers(1)[0]); kind {
		case '.':
			send(sent)
			sent++
			time.Sleep(100 * time.Millisecond)
		case '~': // a new link
			_ = c.Close()
			dial(Control('J', numbers(8)...))
		case '!':
			out, script = script, nil
		case 'd':
			out = Frame("data")
		case 'V':
			out = Control(kind, append(numbers(1), 8, 0)...)
		case 'F', 'C':
			out = Control(kind, append(numbers(2), 8, 0)...)
		case 'R':
			out = Control(kind, append(numbers(5), 1, 1)...)
		case 'W', 'N': // the last two numbers make some short patterns
			out = Control(kind, numbers(map[byte]int{'W': 4, 'N': 5}[kind])...)
		default:
			out = Control(kind, numbers(map[byte]int{'P': 3, 'Y': 1, 'K': 4, 'S': 5, 'B': 1, 'A': 2, 'T': 2, 'E': 1, 'Q': 2}[kind])...)
		}
		_, _ = c.Write(out) // it may have been dropped
	}
	_ = c.Close()
	return sent
}
