package transport

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A pipe is a link as mangos sees it. Our protocols ask it for the stream and
// move whole runs. Stock protocols call Send and Recv for each message.
type pipe struct {
	conn    *conn
	release func()
	once    sync.Once

	log *outbox.Log // gathers a stock protocol's messages while a write is under way
	run wire.Run    // what Recv has not handed out yet
}

// Stock protocols don't wait for delivery, so this only has to cover what
// would have been in the kernel already without our buffer.
const (
	stockBuffer = 256 << 10
	stockLinger = time.Second
)

func newPipe(c *conn, stock bool, release func()) *pipe {
	p := &pipe{conn: c, release: release}
	if stock {
		p.log = outbox.New(outbox.Config{Limit: stockBuffer})
		cursor := p.log.Attach(c)
		context.AfterFunc(c.ctx, func() { cursor.Stop(nil) })
		go func() {
			_ = cursor.Run() // this log cuts nobody off
			p.log.Refuse(mangos.ErrClosed)
		}()
	}
	return p
}

func (p *pipe) Send(m *mangos.Message) error {
	err := p.log.Append(context.Background(), wire.Prefix{Text: string(m.Header)}, m.Body)
	if err == nil {
		m.Free()
	}
	return err
}

func (p *pipe) Recv() (*mangos.Message, error) {
	if len(p.run.Data) == 0 {
		p.run.Buf.Release()
		var err error
		if p.run, err = p.conn.Read(); err != nil {
			_ = p.conn.Close() // there is nobody left to flush to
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
		if p.log != nil {
			ctx, cancel := context.WithTimeout(context.Background(), stockLinger)
			defer cancel()
			p.log.Refuse(mangos.ErrClosed)
			_ = p.log.Flush(ctx) // a stock socket has no way to report a loss
		}
		_ = p.conn.Close()
		p.conn.budget.release(p.conn)
		p.release()
	})
	return nil
}

func (p *pipe) GetOption(name string) (any, error) {
	c := p.conn
	switch name {
	case wire.OptionStream:
		return wire.Stream(c), nil
	case wire.OptionPeer:
		return c.peer, nil
	case mangos.OptionLocalAddr:
		return c.raw.LocalAddr(), nil
	case mangos.OptionRemoteAddr:
		return c.raw.RemoteAddr(), nil
	case mangos.OptionMaxRecvSize:
		return c.limit, nil
	case mangos.OptionTLSConnState:
		if c.tlsState != nil {
			return *c.tlsState, nil
		}
	}
	if c.ipc {
		if id, ok := c.raw.credentials()[name]; ok {
			return id, nil
		}
	}
	return nil, mangos.ErrBadOption
}
