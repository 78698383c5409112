package socket

import (
	"strings"
	"sync/atomic"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/transport"
)

// protocol is a Socket as mangos sees it. This file has its pipes, and
// plain.go the calls that only a plain mangos.Socket makes.
type protocol struct {
	s *Socket
	plainOptions
}

func (p *protocol) Info() mangos.ProtocolInfo { return p.s.cfg.Protocol }

// AddPipe never fails, because mangos would leak the pipe's id.
func (p *protocol) AddPipe(pp mangos.ProtocolPipe) error {
	pipe := pp.(mangos.Pipe)
	l := &link{pipe: publicPipe{pipe}}
	l.endpoint = l.pipe.Address()
	if addr, err := address.Parse(l.endpoint); err == nil {
		l.endpoint = addr.String()
	}
	if stream, err := pipe.GetOption(wire.OptionStream); err == nil {
		peer, _ := pipe.GetOption(wire.OptionPeer)
		l.stream, l.peer = stream.(wire.Stream), peer.(*transport.Peer)
	} else {
		l.stream, l.peer = newPipeStream(pp, p.s.cfg.MaxSize), &transport.Peer{Addr: l.endpoint}
	}
	p.s.attach(l, readAhead)
	return nil
}

// RemovePipe has nothing to do: the link's reader sees the stream end.
func (*protocol) RemovePipe(mangos.ProtocolPipe) {}

// Close has nothing to do: Shutdown has drained before it closes mangos.
func (*protocol) Close() error { return nil }

// A publicPipe hides the private scheme.
type publicPipe struct{ mangos.Pipe }

func (p publicPipe) Address() string { return strings.TrimPrefix(p.Pipe.Address(), wire.Scheme) }

// A pipeStream carries runs over a transport that isn't ours, such as inproc,
// one message at a time.
type pipeStream struct {
	*wire.Conduit // the receiving half
	pipe          mangos.ProtocolPipe
	sent          atomic.Int64
}

func newPipeStream(pipe mangos.ProtocolPipe, limit int) *pipeStream {
	p := &pipeStream{Conduit: wire.NewConduit(limit), pipe: pipe}
	go func() {
		defer p.Conduit.Finish()
		for m := pipe.RecvMsg(); m != nil; m = pipe.RecvMsg() {
			run := wire.NewRun(wire.Head + len(m.Body))
			run.Add(wire.Prefix{}, m.Body)
			m.Free()
			_ = p.Conduit.Write(run) // if it fails, the pipe is closing too
			run.Buf.Release()
		}
	}()
	return p
}

func (p *pipeStream) Write(run wire.Run) error {
	for body := range run.Bodies() {
		m := mangos.NewMessage(len(body))
		m.Body = append(m.Body, body...)
		if err := p.pipe.SendMsg(m); err != nil {
			m.Free()
			return err
		}
		p.sent.Add(1)
	}
	return nil
}

func (*pipeStream) TryWrite(wire.Run) bool                    { return false }
func (p *pipeStream) Progress() (mark int64, undelivered int) { return p.sent.Load(), 0 }
func (*pipeStream) Finish()                                   {}
func (p *pipeStream) Abort()                                  { _ = p.Close() }

func (p *pipeStream) Close() error {
	_ = p.Conduit.Close()
	return p.pipe.Close()
}
