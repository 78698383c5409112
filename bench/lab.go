package main

import (
	"bufio"
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/mangrove-sp/mangrove/internal/testkit/loopback"
	"github.com/mangrove-sp/mangrove/internal/testkit/pki"
)

//go:embed c
var cSources embed.FS

// A lab builds and starts what jobs need, each thing once.
type lab struct {
	dir      string
	prepared map[string]error
	brokers  map[string]string // scheme to URL
	stop     []func()
}

func newLab() (*lab, error) {
	dir, err := os.MkdirTemp("", "mangrove-bench")
	if err != nil {
		return nil, err
	}
	return &lab{dir: dir, prepared: map[string]error{}, brokers: map[string]string{}}, errors.Join(os.CopyFS(dir, cSources), pki.Write(dir))
}

func (l *lab) close() {
	for _, stop := range l.stop {
		stop()
	}
	_ = os.RemoveAll(l.dir)
}

// A missingError names a peer that isn't installed.
type missingError struct{ error }

func (l *lab) prepare(what string) error {
	if err, ok := l.prepared[what]; ok {
		return err
	}
	build := func(name string, args ...string) error {
		if out, err := exec.CommandContext(ctx, name, args...).CombinedOutput(); err != nil {
			first, _, _ := strings.Cut(string(out), "\n")
			return fmt.Errorf("%w: %s", err, first)
		}
		return nil
	}
	var err error
	switch what {
	case "zmq", "nng":
		if err = build("cc", "-O2", "-o", filepath.Join(l.dir, what), filepath.Join(l.dir, "c", what+".c"), "-l"+what); err != nil {
			err = missingError{fmt.Errorf("install a C compiler and %s: %w", map[string]string{"zmq": "libzmq3-dev", "nng": "libnng-dev"}[what], err)}
		}
	case "zenoh":
		if err = build("cc", "-O2", "-o", filepath.Join(l.dir, what), filepath.Join(l.dir, "c", what+".c"),
			"-I"+*zenoh+"/include", "-L"+*zenoh+"/lib", "-Wl,-rpath,"+*zenoh+"/lib", "-lzenohc"); err != nil {
			err = missingError{fmt.Errorf("install libzenohc in %s: %w", *zenoh, err)}
		}
	case "brokers":
		err = build("go", "build", "-tags", what, "-o", filepath.Join(l.dir, what), ".")
	case "pubsubdemo", "pairdemo":
		err = build("go", "build", "-C", "..", "-o", l.dir, "./cmd/"+what)
	case "redis":
		var server *loopback.Server
		if server, err = loopback.StartRedis(l.dir, "--client-output-buffer-limit", "pubsub 0 0 0"); err != nil {
			err = missingError{fmt.Errorf("install redis-server: %w", err)}
		} else {
			l.brokers[what], l.stop = server.URL(), append(l.stop, server.Stop)
		}
	case "nats":
		if err = build("go", "build", "-o", filepath.Join(l.dir, what), "github.com/nats-io/nats-server/v2"); err == nil {
			err = l.startNATS()
		}
	}
	l.prepared[what] = err
	return err
}

// startNATS starts a server that never drops a slow subscriber, and syncs as often as a store.
func (l *lab) startNATS() error {
	server, err := loopback.StartNATS(filepath.Join(l.dir, "nats"), l.dir, `sync_interval: "500ms"`, "max_payload: 8MB\nmax_pending: 8GB\nwrite_deadline: \"1m\"")
	if err == nil {
		l.brokers["nats"], l.stop = server.URL(), append(l.stop, server.Stop)
	}
	return err
}

// startUntil starts a command, and waits for some words on its stderr.
func startUntil(cmd *exec.Cmd, words string) error {
	stderr, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if strings.Contains(lines.Text(), words) {
			go func() { _, _ = io.Copy(io.Discard, stderr) }()
			return nil
		}
	}
	return fmt.Errorf("%s did not start: %w", cmd.Path, cmd.Wait())
}

func kill(cmd *exec.Cmd) { _, _ = cmd.Process.Kill(), cmd.Wait() }

// address completes a job whose URL is just a scheme.
func (l *lab) address(j *job) error {
	j.Certs = l.dir
	switch scheme := j.URL; scheme {
	case "redis", "nats":
		err := l.prepare(scheme)
		j.URL = l.brokers[scheme]
		return err
	case "ipc":
		j.URL = "ipc://" + filepath.Join(l.dir, "socket")
	case "mem":
		j.URL = "mem://bench"
	case "ws":
		j.URL = "ws://" + loopback.FreeAddr() + "/"
	default:
		j.URL = scheme + "://" + loopback.FreeAddr()
	}
	return nil
}

// measure runs a job once.
func (l *lab) measure(c contender) (result, error) {
	j := c.job
	if err := errors.Join(l.address(&j), l.prepare(j.Lib)); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	defer os.RemoveAll(j.store())
	if c.pipeline != nil {
		return c.pipeline(ctx, l, j)
	}
	if c.solo {
		p, err := l.start(ctx, "solo", j)
		if err != nil {
			return nil, err
		}
		return p.finish()
	}
	return l.between(ctx, j, j.URL)
}

// between runs a sender, and receivers that dial url.
func (l *lab) between(ctx context.Context, j job, url string) (result, error) {
	dialling, receivers := j, make([]*process, max(j.Processes, 1))
	dialling.URL, dialling.Subscribers = url, j.Subscribers/len(receivers)
	for i := range receivers {
		var err error
		if receivers[i], err = l.start(ctx, "receive", dialling); err == nil {
			err = receivers[i].ready()
		}
		if err != nil {
			return nil, err
		}
	}
	sender, err := l.start(ctx, "send", j)
	if err != nil {
		return nil, err
	}
	r, err := receivers[0].finish()
	for _, p := range append(receivers[1:], sender) {
		var other result
		if err == nil {
			other, err = p.finish()
		}
		if err != nil {
			return nil, err
		}
		for _, sum := range []string{"cpu%", "allocs"} {
			if value, measured := other[sum]; measured {
				r[sum] += value
			}
		}
		if r["MiB"] = max(r["MiB"], other["MiB"]); p != sender {
			r["rate"] = min(r["rate"], other["rate"])
		}
		r["sender MiB"] = other["MiB"] // it comes last
	}
	r["rate"] *= float64(len(receivers))
	return r, nil
}

type process struct {
	cmd   *exec.Cmd
	stdin io.Closer
	out   *bufio.Reader
}

func (l *lab) start(ctx context.Context, role string, j job) (*process, error) {
	self, err := os.Executable()
	if l.brokers[j.scheme()] != "" {
		self, err = filepath.Join(l.dir, "brokers"), l.prepare("brokers")
	}
	spec, _ := json.Marshal(j) // plain fields always encode
	args := []string{self, "child", role, string(spec)}
	if j.Lib == "zmq" || j.Lib == "nng" || j.Lib == "zenoh" {
		args = []string{filepath.Join(l.dir, j.Lib), role, cmp.Or(map[bool]string{true: "selective"}[j.Selective], j.Kind), j.URL}
		for _, n := range []int{j.Count, j.Size, j.Subscribers, j.Queue, j.Batch, j.Callers} {
			args = append(args, strconv.Itoa(n))
		}
		if plan := filepath.Join(l.dir, role+".plan"); j.Topics > 0 {
			args, err = append(args, plan), errors.Join(err, j.writePlan(plan))
		}
	}
	if j.Pinned {
		args = append([]string{"taskset", "-c", map[string]string{"send": "0", "receive": "1"}[role]}, args...)
	}
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Stderr = os.Stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(err, inErr, outErr); err != nil {
		return nil, err
	}
	return &process{cmd, stdin, bufio.NewReader(stdout)}, cmd.Start()
}

func (p *process) ready() error {
	if line, _ := p.out.ReadString('\n'); line != "ready\n" {
		return fmt.Errorf("the receiver did not start: %w", p.cmd.Wait())
	}
	return nil
}

func (p *process) finish() (r result, err error) {
	_ = p.stdin.Close()
	err = json.NewDecoder(p.out).Decode(&r)
	if failed := p.cmd.Wait(); failed != nil {
		err = failed
	}
	return r, err
}
