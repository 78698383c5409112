package socket

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/inbox"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/transport"
)

// NewPlain returns a socket behind mangos's own interface. Its bodies are
// whole and its patterns are prefixes, as in stock mangos.
func NewPlain(cfg Config) (mangos.Socket, error) {
	cfg.Format.Raw = true
	s, err := New(cfg)
	if err != nil {
		return nil, err
	}
	s.base.queueLen = map[string]int{mangos.OptionReadQLen: 128, mangos.OptionWriteQLen: 128}
	return plain{s.mangos, s}, nil
}

// plain routes URLs to our transports, and drains before mangos closes.
type plain struct {
	mangos.Socket
	s *Socket
}

func private(url string) string {
	if _, err := address.Parse(url); errors.Is(err, address.ErrScheme) {
		return url // a transport that the program has registered, perhaps
	}
	return wire.Scheme + url
}

func (p plain) Dial(url string) error   { return p.DialOptions(url, nil) }
func (p plain) Listen(url string) error { return p.ListenOptions(url, nil) }

func (p plain) DialOptions(url string, options map[string]any) error {
	return p.Socket.DialOptions(private(url), options)
}

func (p plain) ListenOptions(url string, options map[string]any) error {
	return p.Socket.ListenOptions(private(url), options)
}

func (p plain) NewListener(url string, options map[string]any) (mangos.Listener, error) {
	return p.Socket.NewListener(private(url), options)
}

func (p plain) NewDialer(url string, options map[string]any) (mangos.Dialer, error) {
	d, err := p.Socket.NewDialer(private(url), options)
	if err != nil {
		return nil, err
	}
	return publicDialer{d}, nil
}

type publicDialer struct{ mangos.Dialer }

func (d publicDialer) Address() string { return strings.TrimPrefix(d.Dialer.Address(), wire.Scheme) }

func (p plain) SetPipeEventHook(hook mangos.PipeEventHook) mangos.PipeEventHook {
	if hook == nil {
		return p.Socket.SetPipeEventHook(nil)
	}
	return p.Socket.SetPipeEventHook(func(e mangos.PipeEvent, pipe mangos.Pipe) { hook(e, publicPipe{pipe}) })
}

func (p plain) Close() error {
	if p.s.Closing() {
		return ErrClosed
	}
	return p.s.Shutdown(context.Background())
}

type plainOptions struct {
	mu           sync.Mutex
	sendDeadline time.Duration
	recvDeadline time.Duration
	queueLen     map[string]int // recorded and without effect: our buffers count bytes
}

func (o *plainOptions) context(deadline *time.Duration) (context.Context, context.CancelFunc) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if *deadline <= 0 {
		return context.Background(), func() {}
	}
	return context.WithTimeout(context.Background(), *deadline)
}

func (p *protocol) SendMsg(m *mangos.Message) error {
	if p.s.out == nil {
		return mangos.ErrProtoOp
	}
	ctx, cancel := p.context(&p.sendDeadline)
	defer cancel()
	err := p.s.Send(ctx, "", m.Body)
	switch {
	case err == nil:
		m.Free()
	case errors.Is(err, context.DeadlineExceeded):
		return mangos.ErrSendTimeout
	}
	return err
}

func (p *protocol) RecvMsg() (*mangos.Message, error) {
	s := p.s
	if s.in == nil {
		return nil, mangos.ErrProtoOp
	}
	ctx, cancel := p.context(&p.recvDeadline)
	defer cancel()
	s.in.Lock()
	defer s.in.Unlock()
	for {
		body, err := s.next(ctx, new(inbox.Loan))
		switch {
		case err == nil:
			body = body[s.sieve.HeadLen:]
			m := mangos.NewMessage(len(body))
			m.Body, m.Pipe = append(m.Body, body...), s.in.From().pipe
			return m, nil
		case errors.Is(err, transport.ErrGap):
			// It is logged. A mangos program takes any error from Recv as final.
		case errors.Is(err, context.DeadlineExceeded):
			return nil, mangos.ErrRecvTimeout
		default:
			return nil, err
		}
	}
}

func (*protocol) OpenContext() (mangos.ProtocolContext, error) { return nil, mangos.ErrProtoOp }

func (p *protocol) deadline(name string) *time.Duration {
	if name == mangos.OptionSendDeadline {
		return &p.sendDeadline
	}
	return &p.recvDeadline
}

func (p *protocol) GetOption(name string) (any, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch name {
	case wire.OptionOwner:
		return wire.Owner(p.s), nil
	case wire.OptionLink:
		return p.s.cfg.Link, nil
	case mangos.OptionRaw:
		return false, nil
	case mangos.OptionSendDeadline, mangos.OptionRecvDeadline:
		return *p.deadline(name), nil
	case mangos.OptionReadQLen, mangos.OptionWriteQLen:
		return p.queueLen[name], nil
	}
	return nil, mangos.ErrBadOption
}

func (p *protocol) SetOption(name string, value any) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	ok := false
	switch name {
	case mangos.OptionSendDeadline, mangos.OptionRecvDeadline:
		var d time.Duration
		if d, ok = value.(time.Duration); ok {
			*p.deadline(name) = d
		}
	case mangos.OptionReadQLen, mangos.OptionWriteQLen:
		var n int
		if n, ok = value.(int); ok {
			p.queueLen[name] = n
		}
	case mangos.OptionSubscribe, mangos.OptionUnsubscribe:
		if p.s.cfg.Protocol != Sub {
			return mangos.ErrBadOption
		}
		ok = p.subscribe(value, name == mangos.OptionSubscribe)
	default:
		return mangos.ErrBadOption
	}
	if !ok {
		return mangos.ErrBadValue
	}
	return nil
}

func (p *protocol) subscribe(value any, add bool) (ok bool) {
	if b, isBytes := value.([]byte); isBytes {
		value = string(b)
	}
	text, ok := value.(string)
	pattern := filter.Pattern{Text: text, Prefix: true}
	p.s.Edit(func(set *filter.Set) {
		if ok && add {
			set.Add(pattern)
		} else if ok = ok && set.Has(pattern); ok {
			set.Remove(pattern)
		}
	})
	return ok
}
