package command

import (
	"io/fs"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/transport"
)

// Count returns a flag for a number that can't be negative.
func Count(flag string, value int, usage string) *cli.IntFlag {
	return &cli.IntFlag{Name: flag, Value: value, Usage: usage}
}

// Duration returns a flag for a time that can't be negative.
func Duration(flag string, value time.Duration, usage string) *cli.DurationFlag {
	return &cli.DurationFlag{Name: flag, Value: value, Usage: usage}
}

// Switch returns a boolean flag.
func Switch(flag, usage string) *cli.BoolFlag {
	return &cli.BoolFlag{Name: flag, Usage: usage, DisableDefaultText: true}
}

// LinkFlags returns the flags that [Link] reads.
func LinkFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "name", Usage: "the `NAME` that peers see"},
		Switch("plain", "speak only plain SP, without numbers and receipts"),
		&cli.StringFlag{Name: "cert", Usage: "PEM `FILE` with this side's TLS certificate; a renewed one is picked up", TakesFile: true},
		&cli.StringFlag{Name: "key", Usage: "PEM `FILE` with its private key", DefaultText: "the --cert file", TakesFile: true},
		&cli.StringFlag{Name: "cacert", Usage: "PEM `FILE` of authorities to trust; a listener then requires client certificates", TakesFile: true},
		&cli.StringSliceFlag{Name: "origin", Usage: "a web `ORIGIN` that a WebSocket listener admits besides its own"},
		&cli.StringFlag{Name: "ipc-mode", Value: "0600", Usage: "octal `MODE` of an ipc socket file"},
		&cli.StringFlag{Name: "max-size", Value: "16MiB", Usage: "largest message `SIZE`"},
		&cli.StringFlag{Name: "metrics", Usage: "serve /metrics and /healthz over HTTP on `ADDR`, such as 127.0.0.1:9090"},
		Switch("quiet", "print only errors and losses on stderr"),
		Switch("verbose", "also print every connect and disconnect"),
	}
}

// Logger returns the logger that prints the library's trouble on stderr.
func Logger() *slog.Logger { return slog.New(handler{}) }

// Link checks the URLs that a command will use, reads the link flags, and starts to serve --metrics.
func Link(c *cli.Context, urls ...string) (link transport.Link, err error) {
	switch {
	case c.Bool("quiet") && c.Bool("verbose"):
		return link, Usagef("--quiet and --verbose contradict each other")
	case c.Bool("quiet"):
		level.Set(slog.LevelError)
	case c.Bool("verbose"):
		level.Set(slog.LevelDebug)
	}
	mode, err := strconv.ParseUint(c.String("ipc-mode"), 8, 9)
	if err != nil || mode == 0 {
		return link, Usagef("--ipc-mode is %q; want octal permissions such as 0660", c.String("ipc-mode"))
	}
	size, err := humanize.ParseBytes(c.String("max-size"))
	if err != nil || size == 0 || size > 1<<30 {
		return link, Usagef("--max-size is %q; want a size from 1 to 1GiB, such as 65536 or 64MiB", c.String("max-size"))
	}
	link = transport.Link{IPCMode: fs.FileMode(mode), MaxSize: int(size), Origins: c.StringSlice("origin"), Logger: Logger()}
	link.Name, link.PlainSP = c.String("name"), c.Bool("plain")
	if link.PlainSP && link.Name != "" {
		return link, Usagef("a plain link carries no name, so --name can't go with --plain")
	} else if _, err := link.WithDefaults(); err != nil {
		return link, Usagef("--name: %w", err)
	}

	for _, url := range urls {
		if err := CheckURL(url); err != nil && address.Engine(url) == "" {
			return link, err
		}
	}
	if slices.ContainsFunc([]string{"cert", "key", "cacert"}, c.IsSet) {
		if !slices.ContainsFunc(urls, UsesTLS) {
			return link, Usagef("--cert, --key and --cacert need a tls+tcp://, wss://, rediss:// or tls+nats:// address; this link would not be encrypted")
		}
		link.TLS, err = loadTLS(c)
	}
	if err == nil && c.IsSet("metrics") {
		err = serveMetrics(c)
	}
	return link, err
}

// CheckURL returns a usage error unless url is an SP address that can reach
// another process.
func CheckURL(url string) error {
	addr, err := address.Parse(url)
	switch {
	case err != nil:
		return usageError{err}
	case addr.Network == "inproc" || addr.Network == "mem":
		return Usagef("%s can't reach another process; use ipc:// or tcp://", url)
	}
	return nil
}

// UsesTLS reports whether url's scheme is encrypted.
func UsesTLS(url string) bool {
	addr, _ := address.Parse(url)
	return addr.TLS || strings.HasPrefix(url, "rediss://") || strings.HasPrefix(url, "tls+nats://")
}

// CheckListener returns a usage error if url needs a certificate and has none.
func CheckListener(c *cli.Context, url string) error {
	if UsesTLS(url) && !c.IsSet("cert") {
		return Usagef("listening on %s needs --cert and --key", address.Redact(url))
	}
	return nil
}
