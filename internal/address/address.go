// Package address parses the URLs of nanomsg, nng and mangos.
package address

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"runtime"
	"strconv"
	"strings"
)

// An Address is a parsed endpoint URL.
type Address struct {
	Scheme  string
	Network string // "tcp", "tcp4", "tcp6", "unix", "inproc" or "mem"
	TLS     bool
	WS      bool
	Host    string // empty for every interface
	Port    string
	Source  string // the local address or interface to dial from
	Path    string // a socket file, "@" and an abstract name, a URL's path or a name
	Query   string // of a WebSocket URL, with its "?". It may be secret
}

const schemes = "tcp://, tls+tcp://, ws://, wss://, ipc://, inproc:// or, for pub/sub, mem://"

var system = runtime.GOOS // another in tests

// Parse parses raw. Its errors never show a password.
func Parse(raw string) (Address, error) {
	a, err := parse(raw)
	if err != nil {
		return Address{}, fmt.Errorf("bad address %q: %w", Redact(raw), err)
	}
	return a, nil
}

// ErrScheme reports an unknown or missing scheme.
var ErrScheme = errors.New("an address starts with " + schemes)

func parse(raw string) (a Address, err error) {
	scheme, rest, ok := strings.Cut(raw, "://")
	if !ok {
		return a, fmt.Errorf("no scheme: %w", ErrScheme)
	}
	a.Scheme = strings.ToLower(scheme)
	switch a.Scheme {
	case "ipc", "unix":
		a.Network, a.Path = "unix", rest
	case "abstract":
		if a.Network = "unix"; system != "linux" {
			return a, errors.New("only Linux has abstract sockets; use ipc://")
		}
		a.Path, err = url.PathUnescape("@" + rest)
	case "inproc", "mem":
		a.Network, a.Path = a.Scheme, rest
	default:
		return parseInternet(a, rest)
	}
	if rest == "" {
		return a, errors.New("a path or a name must follow the scheme")
	}
	return a, err
}

func parseInternet(a Address, rest string) (Address, error) {
	base, family, defaultPort := a.Scheme, "", ""
	if strings.HasSuffix(base, "4") || strings.HasSuffix(base, "6") {
		base, family = base[:len(base)-1], base[len(base)-1:]
	}
	switch a.Network = "tcp" + family; base {
	case "tcp":
	case "tls+tcp":
		a.TLS = true
	case "ws":
		a.WS, defaultPort = true, "80"
	case "wss":
		a.WS, a.TLS, defaultPort = true, true, "443"
	default:
		return a, fmt.Errorf("unknown scheme: %w", ErrScheme)
	}

	rest, _, _ = strings.Cut(rest, "#")
	hostPort, path := rest, ""
	if i := strings.IndexAny(rest, "/?"); i >= 0 {
		hostPort, path = rest[:i], strings.TrimPrefix(rest[i:], "/")
	}
	switch {
	case strings.Contains(hostPort, "@"), strings.Contains(hostPort, ":") && hostPort[0] != '[' && !HasPort(hostPort) && strings.Contains(path, "@"):
		return a, errors.New("SP has no user names or passwords; use client certificates")
	case a.WS:
		a.Path, _, _ = strings.Cut("/"+path, "?")
		a.Query = path[len(a.Path)-1:]
		if _, err := url.ParseRequestURI(a.Target()); err != nil || strings.Contains(a.Query, " ") {
			return a, errors.New("the path or the query is malformed; write % as %25, and a space as %20")
		}
	case path != "":
		return a, errors.New("only ws and wss addresses have a path")
	}
	if source, remote, ok := strings.Cut(hostPort, ";"); ok {
		a.Source, hostPort = strings.Trim(source, "[]"), remote
	}
	if a.WS && (!strings.Contains(hostPort, ":") || strings.HasSuffix(hostPort, "]")) {
		hostPort += ":" + defaultPort
	}
	if !HasPort(hostPort) {
		return a, errors.New("want host:port, with a port from 0 to 65535 and an IPv6 host in brackets")
	}
	a.Host, a.Port, _ = net.SplitHostPort(hostPort)
	if a.Host == "*" {
		a.Host = ""
	}
	if strings.ContainsFunc(a.Host, func(r rune) bool { return r <= ' ' || strings.ContainsRune("*;?#", r) }) {
		return a, errors.New("the host is malformed")
	}
	return a, nil
}

// HasPort reports whether hostPort is a host and a port in the range of TCP.
func HasPort(hostPort string) bool {
	_, port, _ := net.SplitHostPort(hostPort)
	_, err := strconv.ParseUint(port, 10, 16)
	return err == nil
}

// IsRemote reports whether the address names a host and a port to dial, whose name can be looked up.
func (a Address) IsRemote() bool { return a.Host != "" && a.Port != "0" }

// HostPort is the address in the form that package net takes.
func (a Address) HostPort() string { return net.JoinHostPort(a.Host, a.Port) }

// Target is what a WebSocket request asks for.
func (a Address) Target() string { return a.Path + a.Query }

// Key is the whole URL, so it tells apart addresses that differ in any way. It is not for showing.
func (a Address) Key() string {
	if a.Source == "" {
		return a.String() + a.Query
	}
	return strings.Replace(a.String(), "://", "://["+a.Source+"];", 1) + a.Query
}

// String returns a URL that can be dialled, without the source and the query.
func (a Address) String() string {
	if a.Scheme == "abstract" {
		return "abstract://" + url.PathEscape(a.Path[1:])
	}
	if a.Port == "" {
		return a.Scheme + "://" + a.Path
	}
	everywhere := "0.0.0.0"
	if a.Network == "tcp6" {
		everywhere = "::"
	}
	return a.Scheme + "://" + net.JoinHostPort(cmp.Or(a.Host, everywhere), a.Port) + a.Path
}

// The engines that come with Mangrove, by the names of their packages.
const (
	Redis = "redis"
	NATS  = "nats"
)

// Engine returns the engine that a URL is for, or "".
func Engine(raw string) string {
	scheme, _, _ := strings.Cut(strings.ToLower(raw), "://")
	return map[string]string{"redis": Redis, "rediss": Redis, "nats": NATS, "tls+nats": NATS}[scheme]
}

// Redact removes what may be secret from a URL, even a malformed one: all
// before the last @, and the query or fragment.
func Redact(raw string) string {
	start := 0
	if i := strings.Index(raw, "://"); i >= 0 {
		start = i + len("://")
	}
	switch raw[:start] {
	case "ipc://", "unix://", "abstract://", "inproc://", "mem://":
		return raw
	}
	rest := raw[start:]
	from, to := strings.LastIndex(rest, "@")+1, len(rest)
	if i := strings.IndexAny(rest, "?#"); i >= 0 {
		to = i
	}
	if from > to { // the secret may be on either side
		return raw[:start] + "…"
	}
	return raw[:start] + rest[from:to]
}
