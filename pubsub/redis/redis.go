// Package redis is a [pubsub.Engine] that carries messages through Redis.
//
// Topics are Redis channels and payloads are untouched, so redis-cli and any
// other client can take part. Publishing is pipelined and stays in order.
//
// Redis can't slow a publisher down, and disconnects a subscriber that lags.
// A subscriber therefore reads up to 128 MiB ahead, and reports each lost
// connection as [pubsub.ErrGap]. Messages wait while Redis can't take them,
// but a pipeline that fails on the way is never sent again: Flush and Close
// report it as [pubsub.ErrLost].
package redis

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"

	goredis "github.com/redis/go-redis/v9"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func init() {
	pubsub.Register("redis", Engine{})
	pubsub.Register("rediss", Engine{})
}

// Engine is the value for Config.Engine. With no Client, each socket connects
// to its redis:// or rediss:// URL, for which importing this package is enough.
type Engine struct {
	// Client is your own client, such as one for Sentinel or Cluster. The URL is
	// then only a label, and closing the client is up to you.
	Client goredis.UniversalClient
}

// Each socket subscribes to one of these so that the other side can count it.
// Nothing is published on them, and the separator keeps them from being topics.
const (
	subscribersChannel = "mangrove|subscribers"
	publishersChannel  = "mangrove|publishers"
)

// A session is one socket's use of a client.
type session struct {
	client goredis.UniversalClient
	owned  bool
	cfg    pubsub.Config
	label  string
	peers  string // the presence channel of the other side
}

func (e Engine) open(url string, cfg pubsub.Config, peers string) (*session, error) {
	s := &session{client: e.Client, cfg: cfg, label: address.Redact(url), peers: peers}
	_, ring := e.Client.(*goredis.Ring)
	_, cluster := e.Client.(*goredis.ClusterClient)
	for option, set := range map[string]bool{
		"Config.Drop": cfg.Drop, "Config.Retain": cfg.Retain,
		"Config.Reverse": cfg.Reverse, "Config.Raw": cfg.Raw, "Config.UntilClose": cfg.UntilClose,
		"Config.Accept": cfg.Accept != nil, "Config.Origins": cfg.Origins != nil,
		"Config.TLS with your own client or a redis:// URL":                      cfg.TLS != nil && (e.Client != nil || !strings.HasPrefix(url, "rediss:")),
		"Config.Backlog on a Cluster, where a node can't tell who got a message": cfg.Backlog && cluster && peers == subscribersChannel,
		"a Ring, whose shards don't share messages":                              ring,
	} {
		if set {
			return nil, fmt.Errorf("the Redis engine can't honour %s: %w", option, errors.ErrUnsupported)
		}
	}
	if e.Client != nil {
		return s, nil
	}
	options, err := goredis.ParseURL(url)
	if err != nil {
		if s.label != url { // the parser's message may quote the password
			err = errors.New("want redis://[user:password@]host:port, with special characters in the password percent-encoded")
		}
		return nil, fmt.Errorf("bad Redis address %q: %w", s.label, err)
	}
	if cfg.TLS != nil {
		name := options.TLSConfig.ServerName
		if options.TLSConfig = cfg.TLS.Clone(); cfg.TLS.ServerName == "" {
			options.TLSConfig.ServerName = name
		}
	}
	options.Protocol = 2 // RESP3 adds nothing here but work for each message
	options.MaxRetries, options.DialerRetries, options.ContextTimeoutEnabled = -1, 1, true
	options.DialTimeout, options.ReadTimeout, options.WriteTimeout = cfg.HandshakeTimeout, cfg.StallTimeout, cfg.StallTimeout
	options.Dialer = dialPeekably(options)
	s.client, s.owned = goredis.NewClient(options), true
	return s, nil
}

// peekable lets go-redis look at the socket beneath TLS, as it does without TLS,
// and so discard a connection that the server has closed before it sends on it.
type peekable struct {
	net.Conn
	syscallConn
}

type syscallConn = syscall.Conn

func dialPeekably(options *goredis.Options) func(context.Context, string, string) (net.Conn, error) {
	dial := goredis.NewDialer(options)
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if secure, ok := conn.(*tls.Conn); ok && err == nil {
			if raw, ok := secure.NetConn().(syscall.Conn); ok {
				return peekable{secure, raw}, nil
			}
		}
		return conn, err
	}
}

func (s *session) close() error {
	if s.owned {
		return s.client.Close()
	}
	return nil
}
