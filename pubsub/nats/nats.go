// Package nats is a [pubsub.Engine] that keeps a stream on NATS JetStream, which can
// replicate it. Importing the package is enough for URLs such as nats://host:4222/STREAM.
//
// Config.Name, Start, ManualAck, StoreBytes and StoreAge, and Message.Seq, mean what they
// mean with a store. Flush returns once the stream has confirmed. Topics are subjects under
// the stream's name and payloads are untouched, so NATS's own clients can take part.
package nats

import (
	"context"
	"errors"
	"fmt"
	neturl "net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	natsgo "github.com/nats-io/nats.go"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func init() {
	pubsub.Register("nats", Engine{})
	pubsub.Register("tls+nats", Engine{})
}

// Engine is the value for Config.Engine. With no Conn, each socket connects to its URL:
//
//	nats://[user:password@]host:port[,host:port…]/STREAM
//
// The scheme tls+nats:// requires TLS, and takes Config.TLS.
type Engine struct {
	// Options are for nats.Connect, such as credentials. They override the engine's own.
	Options []natsgo.Option
	// Conn is your own connection. Only the URL's stream then counts, and closing is up to you.
	Conn *natsgo.Conn
}

var streamName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,200}$`)

// parse returns nats.go's form of the servers. Its errors never show a password.
func parse(url string) (servers, stream string, err error) {
	scheme, rest, _ := strings.Cut(url, "://")
	hosts, stream, _ := strings.CutLast(rest, "/")
	if address.Engine(url) != address.NATS || !streamName.MatchString(stream) || strings.ContainsAny(hosts, "/?#") || strings.Count(hosts, "@") > 1 {
		return "", "", fmt.Errorf("bad NATS address %q: want nats://[user:password@]host:port/STREAM, with letters, digits, - and _ "+
			"in the stream's name, no query, and special characters in the password percent-encoded", address.Redact(url))
	}
	prefix := map[string]string{"nats": "nats://", "tls+nats": "tls://"}[strings.ToLower(scheme)]
	if user, others, ok := strings.CutLast(hosts, "@"); ok {
		prefix, hosts = prefix+strings.ReplaceAll(user, ",", "%2C")+"@", others
	}
	return prefix + strings.ReplaceAll(hosts, ",", ","+prefix), stream, nil
}

func (e Engine) check(url string, cfg pubsub.Config) error {
	for option, set := range map[string]bool{
		"Config.Backlog; the stream keeps every message, so give subscribers a Name or a Start": cfg.Backlog,
		"Config.Drop": cfg.Drop, "Config.Retain": cfg.Retain, "Config.Reverse": cfg.Reverse, "Config.Raw": cfg.Raw,
		"Config.UntilClose": cfg.UntilClose, "Config.Accept": cfg.Accept != nil, "Config.Origins": cfg.Origins != nil,
		"Config.TLS with your own connection or a nats:// URL; use tls+nats://": cfg.TLS != nil && (e.Conn != nil || !strings.HasPrefix(strings.ToLower(url), "tls+")),
		"Options beside your own connection":                                    e.Conn != nil && e.Options != nil,
	} {
		if set {
			return fmt.Errorf("the NATS engine can't honour %s: %w", option, errors.ErrUnsupported)
		}
	}
	return nil
}

func (e Engine) connect(ctx context.Context, servers string, cfg pubsub.Config) (*natsgo.Conn, error) {
	if e.Conn != nil {
		return e.Conn, nil
	}
	options := []natsgo.Option{
		natsgo.Name(strings.TrimSpace("mangrove " + cfg.Name)), natsgo.Timeout(cfg.HandshakeTimeout),
		natsgo.MaxReconnects(-1), natsgo.IgnoreAuthErrorAbort(), natsgo.ReconnectWait(250 * time.Millisecond),
		natsgo.ReconnectBufSize(-1), // what is not confirmed is sent again, in order
		natsgo.PingInterval(cfg.StallTimeout / 5), natsgo.FlusherTimeout(cfg.StallTimeout), natsgo.WriteBufferSize(256 << 10),
		natsgo.ErrorHandler(func(*natsgo.Conn, *natsgo.Subscription, error) {}), // the default prints; explain finds the error
	}
	if cfg.TLS != nil {
		options = append(options, natsgo.Secure(cfg.TLS))
	}
	type outcome struct {
		conn *natsgo.Conn
		err  error
	}
	done := make(chan outcome)
	go func() { // Connect takes no context
		conn, err := natsgo.Connect(servers, slices.Concat(options, e.Options)...)
		select {
		case done <- outcome{conn, err}:
		case <-ctx.Done():
			conn.Close()
		}
	}()
	select {
	case o := <-done:
		if _, malformed := errors.AsType[*neturl.Error](o.err); malformed { // it quotes the password
			o.err = errors.New("the address is malformed; percent-encode special characters in a password")
		}
		return o.conn, o.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
