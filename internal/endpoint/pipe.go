package endpoint

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/plain"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A pipe is a link as mangos sees it. Our protocols ask it for the Arrival and
// move whole runs. Stock protocols call Send and Recv for each message.
type pipe struct {
	*Arrival
	release func()
	once    sync.Once

	out *outbox.Outbox // gathers a stock protocol's messages while a write is under way
	run wire.Run       // what Recv has not handed out yet
}

// Stock protocols don't wait for delivery, so this only has to cover what
// would have been in the kernel already without our buffer.
const (
	stockBuffer = 256 << 10
	stockLinger = time.Second
)

func newPipe(a *Arrival, stock bool, release func()) *pipe {
	p := &pipe{Arrival: a, release: release}
	if stock {
		p.out = outbox.New(outbox.Config{Limit: stockBuffer})
		link := plain.Link[struct{}]{Line: plain.Direct{Stream: a.Conn}}
		link.Join(p.out, nil)
		ended := make(chan error)
		context.AfterFunc(a.Conn.Context(), func() { close(ended) })
		go func() {
			_ = link.Place.Leave(link.Send(ended)) // this outbox cuts nobody off
			p.out.Refuse(mangos.ErrClosed)
		}()
	}
	return p
}

func (p *pipe) Send(m *mangos.Message) error {
	err := p.out.Append(context.Background(), wire.Prefix{Text: string(m.Header)}, m.Body)
	if err == nil {
		m.Free()
	}
	return err
}

func (p *pipe) Recv() (*mangos.Message, error) {
	if len(p.run.Data) == 0 {
		p.run.Buf.Release()
		var err error
		if p.run, err = p.Conn.Read(); err != nil {
			p.Conn.Close(nil) // there is nobody left to flush to
			if errors.Is(err, wire.ErrTooLarge) {
				err = mangos.ErrTooLong
			}
			return nil, err
		}
	}
	var body []byte
	body, p.run.Data = wire.Cut(p.run.Data, p.run.Head)
	m := mangos.NewMessage(len(body))
	m.Body = append(m.Body, body...)
	return m, nil
}

func (p *pipe) Close() error {
	p.once.Do(func() {
		if p.out != nil {
			ctx, cancel := context.WithTimeout(context.Background(), stockLinger)
			defer cancel()
			p.out.Refuse(mangos.ErrClosed)
			_ = p.out.Flush(ctx) // a stock socket has no way to report a loss
		}
		if p.Stream != nil {
			p.Stream.Close(nil)
		}
		p.release()
	})
	return nil
}

func (p *pipe) GetOption(name string) (any, error) {
	c := p.Kernel
	if name == OptionArrival {
		return p.Arrival, nil
	} else if c == nil {
		return nil, mangos.ErrBadOption
	}
	switch name {
	case mangos.OptionLocalAddr:
		return c.LocalAddr(), nil
	case mangos.OptionRemoteAddr:
		return c.RemoteAddr(), nil
	case mangos.OptionMaxRecvSize:
		return p.Limit, nil
	case mangos.OptionTLSConnState:
		if p.tls != nil {
			return *p.tls, nil
		}
	}
	if !c.IsTCP() {
		if id, ok := c.Credentials()[name]; ok {
			return id, nil
		}
	}
	if p.web { // the stock transports differ in this
		return nil, mangos.ErrBadOption
	}
	return nil, mangos.ErrBadProperty
}
