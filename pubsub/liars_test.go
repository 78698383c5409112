package pubsub_test

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"go.nanomsg.org/mangos/v3"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// The peers in this file are written from docs/wire.md, without the library.

// awaitFrame reads up to a control frame of this kind, and returns its first number.
func awaitFrame(t *testing.T, c net.Conn, kind byte) uint64 {
	t.Helper()
	for head := make([]byte, 8); ; {
		_, err := io.ReadFull(c, head)
		OK(t, err)
		content := make([]byte, binary.BigEndian.Uint64(head)<<8>>8)
		_, err = io.ReadFull(c, content)
		if OK(t, err); head[0] == kind {
			return binary.BigEndian.Uint64(append(content, Length(0)...))
		}
	}
}

func tracked(t *testing.T, c net.Conn, protocol uint16, token byte) net.Conn {
	t.Helper()
	Write(t, c, Introduction(protocol, token))
	_, err := io.ReadFull(c, make([]byte, 8))
	OK(t, err)
	awaitFrame(t, c, 'J')
	return c
}

func TestASubscriberThatLiesIsDropped(t *testing.T) {
	t.Parallel()
	for cause, lie := range map[string][]byte{
		"received 9":     Control('R', 9, 0, 0, 1000, 0, 0, 0),
		"taken 1":        Control('R', 0, 1, 0, 1000, 0, 0, 0),
		"credit fell":    slices.Concat(Control('R', 0, 0, 0, 1000, 0, 0, 0), Control('R', 0, 0, 0, 999, 0, 0, 0)),
		"too large":      Control('R', 0, 0, 0, 1<<63, 0, 0, 0),
		"has 16 bytes":   Control('R', 0, 0),
		"kind 'E'":       Control('E', 0),
		"without credit": Length(0),
	} {
		cfg, events := watched(t)
		pub, honest := linked(t, cfg, URL(t, "tcp"))
		c := tracked(t, Connect(t, pub.Addr()), mangos.ProtoSub, 1)
		awaitFrame(t, c, 'S')
		Write(t, c, lie)
		hungUpOn(t, c)
		Mentions(t, nextEvent(t, events, pubsub.Disconnected).Err, cause)
		OK(t, errors.Join(send(t, pub, 0, 10, MixedSize), pub.Close(), receive(t, honest, 0, 10, MixedSize)))
	}
}

func TestAPlaceResumesOnlyWithItsTokenAndCertificate(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	cfg.TLS = TLS().Clone()
	cfg.TLS.ClientCAs = Authority().Pool
	pub := publisher(t, cfg, URL(t, "tls+tcp"))
	startOf := func(owner string, token byte) uint64 {
		Eventually(t, "the last link has ended", func() bool { return pub.Stats().Endpoints[0].Links == 0 })
		c := tls.Client(Connect(t, pub.Addr()), &tls.Config{
			RootCAs: Authority().Pool, ServerName: "localhost", Certificates: []tls.Certificate{Authority().Issue(owner)},
		})
		defer c.Close()
		return awaitFrame(t, tracked(t, c, mangos.ProtoSub, token), 'S')
	}
	startOf("owner", 1)
	OK(t, send(t, pub, 0, 5, sized(8)))
	if got := []uint64{startOf("thief", 1), startOf("owner", 2), startOf("owner", 1)}; !slices.Equal(got, []uint64{5, 5, 0}) {
		t.Errorf("the streams start after %v", got)
	}
}

// The tests below measure the whole process, so they run alone.

func TestASubscriberThatConfirmsNothingCostsResumeBytes(t *testing.T) {
	cfg := config(t)
	cfg.ResumeBytes, cfg.StallTimeout = 4<<20, time.Hour
	pub := publisher(t, cfg, URL(t, "tcp"))
	c := tracked(t, Connect(t, pub.Addr()), mangos.ProtoSub, 1)
	Write(t, c, Control('R', 0, 0, 0, 1<<60, 0, 0, 0))
	go io.Copy(io.Discard, c) //nolint:errcheck // it ends with the test
	before := liveHeap()
	fill(t, pub, 300*time.Millisecond)
	heapWithin(t, "the peer", before, 6<<20)
}

func TestPublishersThatFloodCostBoundedMemory(t *testing.T) {
	var gaps []byte
	for n := range uint64(400_000) {
		gaps = append(gaps, Control('B', n+1)...)
	}
	for name, flood := range map[string][]byte{"data beyond its credit": bytes.Repeat(Frame("t|0123456789"), 1<<20), "gaps": gaps} {
		sub := subscriber(t, pubsub.Config{Link: Link(), Reverse: true}, URL(t, "tcp"))
		before := liveHeap()
		for token := range byte(8) {
			c := tracked(t, Connect(t, sub.Addr()), mangos.ProtoPub, token)
			awaitFrame(t, c, 'R')
			OK(t, c.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
			_, _ = c.Write(append(Control('S', 0, 0, 0, 0, 0), flood...)) // it is dropped, or no longer read
		}
		Eventually(t, name+" made a gap", func() bool { return sub.Stats().Gaps > 0 })
		heapWithin(t, name, before, 64<<20)
		OK(t, sub.Close())
	}
}
