// Package compat puts a socket behind mangos's own interface, as a drop-in for
// a stock one.
package compat

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"strings"
	"sync"
	"time"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/endpoint"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/transport"
)

// New returns a drop-in socket. Its bodies are whole and its patterns are
// prefixes, as in stock mangos.
func New(cfg socket.Config) (mangos.Socket, error) {
	cfg.Format.Raw, cfg.Standby = true, cfg.Protocol.Self == cfg.Protocol.Peer
	s, err := socket.New(cfg)
	if err != nil {
		return nil, err
	}
	return &dropIn{
		Socket: s.Mangos(), s: s,
		deadlines: map[string]time.Duration{},
		numbers:   map[string]int{mangos.OptionReadQLen: 128, mangos.OptionWriteQLen: 128, mangos.OptionTTL: 8},
	}, nil
}

// A dropIn leaves only its endpoints to mangos. It is safe for concurrent use.
type dropIn struct {
	mangos.Socket
	s *socket.Socket

	mu        sync.Mutex // guards all below
	deadlines map[string]time.Duration
	numbers   map[string]int // recorded and without effect: our buffers count bytes, and hops are not counted
	hook      mangos.PipeEventHook
}

func private(url string) string {
	if _, err := address.Parse(url); errors.Is(err, address.ErrScheme) {
		return url // a transport that the program has registered, perhaps
	}
	return endpoint.Scheme + url
}

func (p *dropIn) Dial(url string) error   { return p.DialOptions(url, nil) }
func (p *dropIn) Listen(url string) error { return p.ListenOptions(url, nil) }

func (p *dropIn) DialOptions(url string, options map[string]any) error {
	return p.Socket.DialOptions(private(url), options)
}

func (p *dropIn) ListenOptions(url string, options map[string]any) error {
	return p.Socket.ListenOptions(private(url), options)
}

func (p *dropIn) NewListener(url string, options map[string]any) (mangos.Listener, error) {
	return p.Socket.NewListener(private(url), options)
}

func (p *dropIn) NewDialer(url string, options map[string]any) (mangos.Dialer, error) {
	d, err := p.Socket.NewDialer(private(url), options)
	if err != nil {
		return nil, err
	}
	return publicDialer{d}, nil
}

type publicDialer struct{ mangos.Dialer }

func (d publicDialer) Address() string {
	return strings.TrimPrefix(d.Dialer.Address(), endpoint.Scheme)
}

func (p *dropIn) SetPipeEventHook(hook mangos.PipeEventHook) (old mangos.PipeEventHook) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if old, p.hook = p.hook, hook; hook == nil {
		p.Socket.SetPipeEventHook(nil)
	} else {
		p.Socket.SetPipeEventHook(func(e mangos.PipeEvent, pipe mangos.Pipe) { hook(e, publicPipe{pipe}) })
	}
	return old
}

// A publicPipe is a value, so that two for one pipe are equal.
type publicPipe struct{ mangos.Pipe }

func (p publicPipe) Address() string { return strings.TrimPrefix(p.Pipe.Address(), endpoint.Scheme) }

func (p publicPipe) Dialer() mangos.Dialer {
	if d := p.Pipe.Dialer(); d != nil {
		return publicDialer{d}
	}
	return nil
}

func (p *dropIn) Close() error {
	if p.s.Closing() {
		return mangos.ErrClosed
	}
	return p.s.Shutdown(context.Background())
}

func (p *dropIn) context(deadline string) (context.Context, context.CancelFunc) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.deadlines[deadline] <= 0 {
		return context.Background(), func() {}
	}
	return context.WithTimeout(context.Background(), p.deadlines[deadline])
}

func (p *dropIn) Send(body []byte) error {
	if p.Info() == socket.Sub {
		return mangos.ErrProtoOp
	}
	ctx, cancel := p.context(mangos.OptionSendDeadline)
	defer cancel()
	err := p.s.Send(ctx, "", body)
	if errors.Is(err, context.DeadlineExceeded) {
		return mangos.ErrSendTimeout
	}
	return err
}

func (p *dropIn) SendMsg(m *mangos.Message) error {
	err := p.Send(m.Body)
	if err == nil {
		m.Free()
	}
	return err
}

func (p *dropIn) receive() (body []byte, from *socket.Session, err error) {
	if p.Info() == socket.Pub {
		return nil, nil, mangos.ErrProtoOp
	}
	ctx, cancel := p.context(mangos.OptionRecvDeadline)
	defer cancel()
	// A gap is logged. A mangos program takes any error from Recv as final.
	for err = transport.ErrGap; errors.Is(err, transport.ErrGap); {
		_, body, from, _, err = p.s.Inbox().Recv(ctx)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = mangos.ErrRecvTimeout
	}
	return body, from, err
}

// Recv clones, because a mangos program expects a body to pin no others.
func (p *dropIn) Recv() ([]byte, error) {
	body, _, err := p.receive()
	return bytes.Clone(body), err
}

func (p *dropIn) RecvMsg() (*mangos.Message, error) {
	body, from, err := p.receive()
	if err != nil {
		return nil, err
	}
	m := mangos.NewMessage(len(body))
	m.Body, m.Pipe = append(m.Body, body...), publicPipe{from.Pipe()}
	return m, nil
}

func (p *dropIn) GetOption(name string) (any, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case name == mangos.OptionRaw:
		return false, nil
	case name == mangos.OptionSendDeadline, name == mangos.OptionRecvDeadline:
		return p.deadlines[name], nil
	case name == mangos.OptionReadQLen, name == mangos.OptionWriteQLen, name == mangos.OptionTTL && p.Info() == socket.Pair1:
		return p.numbers[name], nil
	}
	return p.Socket.GetOption(name)
}

func (p *dropIn) SetOption(name string, value any) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var ok bool
	switch {
	case name == mangos.OptionSendDeadline, name == mangos.OptionRecvDeadline:
		ok = store(p.deadlines, name, value, math.MinInt64, math.MaxInt64)
	case name == mangos.OptionReadQLen, name == mangos.OptionWriteQLen:
		ok = store(p.numbers, name, value, 0, math.MaxInt)
	case name == mangos.OptionTTL && p.Info() == socket.Pair1:
		ok = store(p.numbers, name, value, 1, 255)
	case (name == mangos.OptionSubscribe || name == mangos.OptionUnsubscribe) && p.Info() == socket.Sub:
		ok = p.subscribe(value, name == mangos.OptionSubscribe)
	default:
		return p.Socket.SetOption(name, value)
	}
	if !ok {
		return mangos.ErrBadValue
	}
	return nil
}

func store[T cmp.Ordered](options map[string]T, name string, value any, least, most T) bool {
	v, ok := value.(T)
	if ok = ok && least <= v && v <= most; ok {
		options[name] = v
	}
	return ok
}

func (p *dropIn) subscribe(value any, add bool) (ok bool) {
	if b, isBytes := value.([]byte); isBytes {
		value = string(b)
	}
	text, ok := value.(string)
	pattern := filter.Pattern{Text: text, Prefix: true}
	return ok && (add || p.s.Has(pattern)) && p.s.Subscribe(context.Background(), []filter.Pattern{pattern}, add) == nil
}
