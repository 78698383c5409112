package wire

import (
	"bytes"
	"encoding/binary"
	"testing"

	"go.nanomsg.org/mangos/v3"
)

func TestBytesOnTheWire(t *testing.T) {
	run := NewRun(100)
	run.Add(Prefix{Text: "t", Sep: '|', HasSep: true}, []byte("p"))
	run.Add(Prefix{}, nil)
	if want := "\x00\x00\x00\x00\x00\x00\x00\x03t|p" + "\x00\x00\x00\x00\x00\x00\x00\x00"; string(run.Data) != want {
		t.Errorf("frames are %q, want %q", run.Data, want)
	}
	if g := Greet(mangos.ProtoSub); string(g[:]) != "\x00SP\x00\x00\x21\x00\x00" {
		t.Errorf("the greeting is %q", g)
	}
}

func TestBufferSizes(t *testing.T) {
	for size := 0; size < 1<<22; size += 1 + size/7 {
		got := len(NewBuffer(size).B)
		if got < size || got > max(2*size, 136) || got != BufferSize(size) || BufferSize(got) != got {
			t.Fatalf("a buffer for %d bytes has %d", size, got)
		}
	}
}

func FuzzSplit(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x00\x00\x00\x00\x01a\x00\x00\x00\x00\x00\x00\x00\x01b\x00\x00\x00\x00\x00\x00\x00\x01"), false)
	f.Add([]byte("\x01\x00\x00\x00\x00\x00\x00\x00\x01a\x02\xff\xff\xff\xff\xff\xff\xff\xff"), true)
	f.Fuzz(func(t *testing.T, data []byte, ipc bool) {
		const limit = 40
		head, mark := Head, []byte{}
		if ipc {
			head, mark = IPCHead, []byte{IPCMark}
		}
		run, next, err := Split(data, head, limit)
		var rebuilt []byte
		count := 0
		for body := range run.Bodies() {
			if count++; len(body) > limit {
				t.Fatalf("a body of %d bytes", len(body))
			}
			rebuilt = append(binary.BigEndian.AppendUint64(append(rebuilt, mark...), uint64(len(body))), body...)
		}
		rest := len(data) - len(rebuilt)
		if !bytes.HasPrefix(data, rebuilt) || count != run.Count || err == nil && rest >= max(head, next) || next > head+limit {
			t.Fatalf("%d frames, %d bytes left, next %d, error %v", run.Count, rest, next, err)
		}
	})
}

func FuzzGreeting(f *testing.F) {
	f.Add([]byte("\x00SP\x00\x00\x20\x00\x00"))
	f.Add([]byte("GET / HT"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var g Greeting
		copy(g[:], data)
		if err := g.Check(mangos.ProtocolInfo{Self: mangos.ProtoSub, Peer: mangos.ProtoPub}); (err == nil) != (g == Greet(mangos.ProtoPub)) {
			t.Fatalf("%q: %v", g, err)
		}
	})
}
