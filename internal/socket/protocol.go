package socket

import (
	"strings"
	"sync/atomic"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/conduit"
	"github.com/mangrove-sp/mangrove/internal/endpoint"
	"github.com/mangrove-sp/mangrove/internal/plain"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/transport"
)

// protocol is a port as mangos sees it: something that takes pipes. Messages
// and options never pass through mangos.
type protocol struct{ s *port }

func (p protocol) Info() mangos.ProtocolInfo { return p.s.cfg.Protocol }

// AddPipe never fails, because mangos would leak the pipe's id.
func (p protocol) AddPipe(pp mangos.ProtocolPipe) error {
	pipe := pp.(mangos.Pipe)
	s, url := p.s, strings.TrimPrefix(pipe.Address(), endpoint.Scheme)
	if addr, err := address.Parse(url); err == nil {
		url = addr.String()
	}
	var l *link
	option, _ := pipe.GetOption(endpoint.OptionArrival)
	switch a, ours := option.(*endpoint.Arrival); {
	case !ours:
		l = plainLink(plain.Direct{Stream: newPipeStream(pp, s.cfg.MaxSize)}, &transport.Peer{Addr: url}, url)
	case a.Stream == nil:
		go pipe.Close() // mangos holds the pipe's lock, and dials again after this
		return nil
	case a.Agreement == nil:
		l = plainLink(plain.OverKernel(a.Conn, !s.isSub() && s.cfg.Protocol != Pull, s.cfg.SocketBuffer), (*transport.Peer)(a.Peer), url)
	default:
		l = s.trackedLink(a.Stream, *a.Agreement, (*transport.Peer)(a.Peer), url, a.Limit)
		l.kernel, l.direct = a.Kernel, a.Conn == nil
	}
	if l.pipe = pipe; s.cfg.Permit != nil {
		go s.attach(l) // so that a slow one doesn't hold up the listener
	} else {
		s.attach(l)
	}
	return nil
}

func (p protocol) GetOption(name string) (any, error) {
	if name == endpoint.OptionOwner {
		return endpoint.Owner(p.s), nil
	}
	return nil, mangos.ErrBadOption
}

func (protocol) RemovePipe(mangos.ProtocolPipe)               {} // the link's reader sees the stream end
func (protocol) Close() error                                 { return nil }
func (protocol) SetOption(string, any) error                  { return mangos.ErrBadOption }
func (protocol) SendMsg(*mangos.Message) error                { return mangos.ErrProtoOp }
func (protocol) RecvMsg() (*mangos.Message, error)            { return nil, mangos.ErrProtoOp }
func (protocol) OpenContext() (mangos.ProtocolContext, error) { return nil, mangos.ErrProtoOp }

// A pipeStream carries runs over a transport that isn't ours, such as inproc,
// one message at a time.
type pipeStream struct {
	*conduit.End // the receiving half
	pipe         mangos.ProtocolPipe
	sent         atomic.Int64
}

func newPipeStream(pipe mangos.ProtocolPipe, limit int) *pipeStream {
	ours, feed := conduit.New(limit, 0)
	go func() {
		defer feed.Close(nil)
		for m := pipe.RecvMsg(); m != nil; m = pipe.RecvMsg() {
			run := wire.NewRun(wire.Head + len(m.Body))
			run.Add(wire.Prefix{}, m.Body)
			m.Free()
			err := feed.Write(run)
			if run.Buf.Release(); err != nil {
				return // the pipe is about to close, and its sender would count what is read as delivered
			}
		}
	}()
	return &pipeStream{End: ours, pipe: pipe}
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

func (*pipeStream) Offer(wire.Run, []byte) wire.Outcome { return wire.Declined }
func (p *pipeStream) Written() int64                    { return p.sent.Load() }

func (p *pipeStream) Close(cause error) {
	p.End.Close(cause)
	_ = p.pipe.Close() // it has no error to give
}
