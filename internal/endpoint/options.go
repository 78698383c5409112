package endpoint

import (
	"context"
	"crypto/tls"
	"io/fs"
	"net"
	"sync"
	"time"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/netconn"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// Option names of the stock ipc and ws transports. Importing those packages
// for the constants would register them.
const (
	optionIPCMode     = "UNIX-IPC-CHMOD"
	optionIPCOwner    = "UNIX-IPC-OWNER"
	optionIPCGroup    = "UNIX-IPC-GROUP"
	optionPipeACL     = "WIN-IPC-SECURITY-DESCRIPTOR"
	optionPipeInput   = "WIN-IPC-INPUT-BUFFER-SIZE"
	optionPipeOutput  = "WIN-IPC-OUTPUT-BUFFER-SIZE"
	optionCheckOrigin = "WEBSOCKET-CHECKORIGIN"
	optionMux         = "WEBSOCKET-MUX"
	optionHandler     = "WEBSOCKET-HANDLER"
)

// Settings are those fields of transport.Link that concern an endpoint, and
// what only mangos options can say.
type Settings struct {
	TLS               *tls.Config
	Origins           []string
	IPC               netconn.IPC
	MaxSize, MaxPeers int
	OnePeer           bool // a pair's
	Standby           bool // a pair that is turned away keeps dialling, even if Dial waits
	// The kernel's buffers for any link, unless that is 0, and for a plain one.
	Buffer, PlainBuffer            int
	Track                          bool    // offer and accept tracked links
	Deaf                           bool    // the socket receives no messages
	Network                        Network // nil for TCP
	IP                             string  // if set, it is dialled in place of the host
	HandshakeTimeout, StallTimeout time.Duration

	keepAlive   time.Duration
	checkOrigin bool
}

// buffer is the size to give the kernel's buffers before connecting, or 0 to let
// it fit them to the link. A link that turns out plain is capped afterwards.
func (s Settings) buffer() int {
	if s.Track {
		return s.Buffer
	}
	return s.PlainBuffer
}

// A Network carries the connections of tcp addresses, in a simulation.
type Network interface {
	Dial(ctx context.Context, hostPort string) (net.Conn, error)
	Listen(hostPort string) (net.Listener, error)
}

// options serve an endpoint's SetOption and GetOption. They are safe for
// concurrent use.
type options struct {
	mu      sync.Mutex
	current Settings
	byName  map[string]option
}

// An option's value is untyped because mangos's is.
type option struct {
	get func() any
	set func(any) bool
}

func bind[T any](field *T) option {
	return option{
		get: func() any { return *field },
		set: func(value any) bool {
			v, ok := value.(T)
			if ok {
				*field = v
			}
			return ok
		},
	}
}

func newOptions(addr address.Address, initial Settings) *options {
	o := &options{current: initial}
	s := &o.current
	s.checkOrigin, s.IPC.UID, s.IPC.GID = true, -1, -1
	o.byName = map[string]option{mangos.OptionMaxRecvSize: bind(&s.MaxSize)}
	if addr.Network == "unix" {
		mode := bind(&s.IPC.Mode)
		o.byName[optionIPCMode] = option{mode.get, func(value any) bool {
			if bits, ok := value.(uint32); ok {
				value = fs.FileMode(bits)
			}
			m, ok := value.(fs.FileMode)
			return ok && m == m.Perm() && mode.set(m)
		}}
		o.byName[optionIPCOwner], o.byName[optionIPCGroup] = bind(&s.IPC.UID), bind(&s.IPC.GID)
		o.byName[optionPipeACL] = bind(&s.IPC.PipeACL)
		o.byName[optionPipeInput], o.byName[optionPipeOutput] = bind(&s.IPC.PipeInput), bind(&s.IPC.PipeOutput)
		return o
	}
	o.byName[mangos.OptionKeepAliveTime] = bind(&s.keepAlive)
	o.byName[mangos.OptionKeepAlive] = option{func() any { return s.keepAlive >= 0 }, func(value any) bool {
		on, ok := value.(bool)
		if ok {
			s.keepAlive = map[bool]time.Duration{false: -1}[on]
		}
		return ok
	}}
	o.byName[mangos.OptionNoDelay] = option{func() any { return true }, bind(new(bool)).set} // always on, as in stock mangos
	if addr.TLS || addr.WS {
		o.byName[mangos.OptionTLSConfig] = bind(&s.TLS)
	}
	if addr.WS {
		o.byName[optionCheckOrigin] = bind(&s.checkOrigin)
	}
	return o
}

func (o *options) SetOption(name string, value any) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	opt, ok := o.byName[name]
	switch {
	case !ok:
		return mangos.ErrBadOption
	case !opt.set(value):
		return mangos.ErrBadValue
	}
	return nil
}

func (o *options) GetOption(name string) (any, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if opt, ok := o.byName[name]; ok {
		return opt.get(), nil
	}
	return nil, mangos.ErrBadOption
}

// settings returns the values for a new link.
func (o *options) settings() Settings {
	o.mu.Lock()
	defer o.mu.Unlock()
	s := o.current
	if s.MaxSize <= 0 || s.MaxSize > wire.MaxSize { // mangos means "no limit" by 0
		s.MaxSize = wire.MaxSize
	}
	return s
}
