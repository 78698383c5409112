//go:build unix

package netconn

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"runtime"
	"strings"
	"syscall"

	"go.nanomsg.org/mangos/v3"
)

// DialIPC connects to a unix socket.
func DialIPC(ctx context.Context, path string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", path)
}

// ListenIPC listens on a unix socket, replacing a stale file.
func ListenIPC(ctx context.Context, path string, s IPC) (net.Listener, error) {
	if limit := len(syscall.RawSockaddrUnix{}.Path) - 1; len(path) > limit {
		return nil, fmt.Errorf("the path has %d bytes, and a socket's may have %d", len(path), limit)
	}
	// Linux gives the file the descriptor's mode, so it is never open to others.
	config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) {
			if s.Mode != 0 {
				_ = syscall.Fchmod(int(fd), 0o600)
			}
		})
	}}
	ln, err := config.Listen(ctx, "unix", path)
	if errors.Is(err, syscall.EADDRINUSE) && removeStale(ctx, path) {
		ln, err = config.Listen(ctx, "unix", path)
	}
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, mangos.ErrAddrInUse
	}
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(path, "@") && runtime.GOOS == "linux" {
		return abstractListener{ln, s.Mode}, nil
	}

	ln.(*net.UnixListener).SetUnlinkOnClose(false)
	l := &fileListener{Listener: ln, path: path}
	l.file, err = os.Lstat(path)
	if err == nil && (s.UID != -1 || s.GID != -1) {
		err = os.Chown(path, s.UID, s.GID)
	}
	if err == nil && s.Mode != 0 {
		err = os.Chmod(path, s.Mode)
	}
	if err != nil {
		_ = l.Close()
		return nil, err
	}
	return l, nil
}

// removeStale removes a socket file on which nobody listens.
func removeStale(ctx context.Context, path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	c, err := DialIPC(ctx, path)
	if err == nil {
		_ = c.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED) && os.Remove(path) == nil
}

// A fileListener removes its socket file, but never a successor's.
type fileListener struct {
	net.Listener
	path string
	file fs.FileInfo
}

func (l *fileListener) Close() error {
	if now, err := os.Lstat(l.path); err == nil && os.SameFile(now, l.file) {
		_ = os.Remove(l.path)
	}
	return l.Listener.Close()
}

// An abstractListener has no file to carry a mode, so it applies the mode itself.
type abstractListener struct {
	net.Listener
	mode fs.FileMode
}

func (l abstractListener) Accept() (net.Conn, error) {
	for {
		c, err := l.Listener.Accept()
		if err != nil || l.admits(New(c).Credentials()) {
			return c, err
		}
		_ = c.Close()
	}
}

func (l abstractListener) admits(ids map[string]int) bool {
	const groupWrite, otherWrite = 0o020, 0o002
	return l.mode == 0 || l.mode&otherWrite != 0 || ids != nil &&
		(ids[mangos.OptionPeerUID] == os.Geteuid() || l.mode&groupWrite != 0 && ids[mangos.OptionPeerGID] == os.Getegid())
}
