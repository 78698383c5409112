package loopback

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// A Server is a process of Redis or NATS.
type Server struct {
	Addr    string
	scheme  string
	command []string
	ready   string // in the log
	cmd     *exec.Cmd
}

// StartRedis starts a server in dir that stores nothing, with further arguments of the caller's.
func StartRedis(dir string, args ...string) (*Server, error) {
	s := &Server{Addr: FreeAddr(), scheme: "redis", ready: "Ready to accept connections"}
	host, port, _ := net.SplitHostPort(s.Addr)
	s.command = append([]string{"redis-server", "--bind", host, "--port", port, "--dir", dir, "--save", ""}, args...)
	return s, s.Start()
}

// StartSentinel starts a lone Sentinel in dir, which watches master under a name
// and holds it for dead after so long without an answer.
func StartSentinel(dir, name string, master *Server, downAfter time.Duration) (*Server, error) {
	file := filepath.Join(dir, "sentinel.conf")
	s := &Server{Addr: FreeAddr(), scheme: "redis", command: []string{"redis-server", file, "--sentinel"}, ready: "+monitor"}
	host, port, _ := net.SplitHostPort(s.Addr)
	return s, s.startWith(file, fmt.Sprintf("bind %s\nport %s\ndir %q\nsentinel monitor %[4]s %[5]s 1\nsentinel down-after-milliseconds %[4]s %[6]d\n",
		host, port, dir, name, strings.Replace(master.Addr, ":", " ", 1), downAfter.Milliseconds()))
}

// StartNATS starts a program that is a nats-server, with JetStream in dir and further configuration of
// the caller's, for JetStream and the rest. The server's name is its port.
func StartNATS(program, dir, jetStream, config string) (*Server, error) {
	file := filepath.Join(dir, "nats.conf")
	s := &Server{Addr: FreeAddr(), scheme: "nats", command: []string{program, "-c", file}, ready: "Server is ready"}
	_, port, _ := net.SplitHostPort(s.Addr)
	return s, s.startWith(file, fmt.Sprintf("listen: %q\nserver_name: %q\njetstream {store_dir: %q, max_file_store: 1000GB, %s}\n%s\n", s.Addr, port, dir, jetStream, config))
}

func (s *Server) startWith(file, config string) error {
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		return err
	}
	return s.Start()
}

// Process is the server's process, since its last start.
func (s *Server) Process() *os.Process { return s.cmd.Process }

// URL is the server's address, with its scheme.
func (s *Server) URL() string { return s.scheme + "://" + s.Addr }

// Start starts a stopped server again, and waits until it accepts connections.
func (s *Server) Start() error {
	s.cmd = exec.Command(s.command[0], s.command[1:]...) //nolint:noctx // Stop ends it
	out, err := s.cmd.StdoutPipe()
	if s.cmd.Stderr = s.cmd.Stdout; err == nil {
		err = s.cmd.Start()
	}
	if err != nil {
		return err
	}
	var last string
	for log := bufio.NewScanner(out); log.Scan(); {
		if last = log.Text(); strings.Contains(last, s.ready) {
			go func() { _, _ = io.Copy(io.Discard, out) }()
			return nil
		}
	}
	return fmt.Errorf("%s: %w, after %q", s.command[0], s.cmd.Wait(), last)
}

// Stop kills the server.
func (s *Server) Stop() {
	_ = s.cmd.Process.Kill()
	_ = s.cmd.Wait()
}
