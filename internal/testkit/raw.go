package testkit

import (
	"encoding/binary"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// Connect opens a bare connection to a listener's URL.
func Connect(t testing.TB, url string) net.Conn {
	t.Helper()
	a, err := address.Parse(url)
	OK(t, err)
	target := a.HostPort()
	if a.Network == "unix" {
		target = a.Path
	}
	c, err := new(net.Dialer).DialContext(Context(t), a.Network, target)
	OK(t, err)
	t.Cleanup(func() { _ = c.Close() })
	OK(t, c.SetDeadline(time.Now().Add(Patience)))
	return c
}

// Greet is a tcp or ipc peer that shakes hands as protocol, and does nothing more.
func Greet(t testing.TB, url string, protocol uint16) net.Conn {
	t.Helper()
	c, g := Connect(t, url), wire.Greet(protocol)
	Write(t, c, g[:])
	_, err := io.ReadFull(c, g[:])
	OK(t, err)
	return c
}

// Write writes each part.
func Write(t testing.TB, w io.Writer, parts ...[]byte) {
	t.Helper()
	for _, part := range parts {
		_, err := w.Write(part)
		OK(t, err)
	}
}

// Length is a frame's header.
func Length(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

// Frame is a whole tcp frame.
func Frame(body string) []byte { return append(Length(uint64(len(body))), body...) }

// Control is a control frame of a tracked link.
func Control(kind byte, numbers ...uint64) []byte {
	frame := Length(uint64(kind)<<56 | uint64(8*len(numbers)))
	for _, n := range numbers {
		frame = append(frame, Length(n)...)
	}
	return frame
}

// Introduction is all that a new dialler says before its link is tracked.
func Introduction(protocol uint16, token byte) []byte {
	const patience, maxSize = 10e6, 1 << 20
	stream := uint64(7)
	if protocol == mangos.ProtoPub { // a subscriber takes only one link of each stream
		stream += uint64(token)
	}
	greeting := binary.BigEndian.AppendUint16([]byte("\x00SP\x00"), protocol|0xf000)
	return slices.Concat(greeting, []byte{0, 0}, Control('H', patience, maxSize, 0, 0, stream, stream, uint64(token), 0), Control('J', 0, 0, 0, 0, 0, 0, 0, 0))
}
