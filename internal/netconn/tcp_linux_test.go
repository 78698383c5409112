package netconn

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inOwnNetwork runs the test again in a network namespace, and reports whether this is that run.
func inOwnNetwork(t *testing.T) bool {
	if os.Getenv("OWN_NETWORK") != "" {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
		ok(t, err)
		loopback, _ := unix.NewIfreq("lo")
		loopback.SetUint16(unix.IFF_UP)
		ok(t, unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, loopback))
		return true
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name())
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), "OWN_NETWORK=1"), &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNET, UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
	}
	if out, err := cmd.CombinedOutput(); cmd.Process == nil && os.Getenv("CI") != "true" {
		t.Skipf("this test needs user namespaces: %v", err)
	} else if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return false
}

func TestADiallerNeverTakesThePortThatItWaitsFor(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	const addr = "127.0.0.1:40000"
	for _, ports := range []string{"40000 40009", "40000 40000"} {
		ok(t, os.WriteFile("/proc/sys/net/ipv4/ip_local_port_range", []byte(ports), 0))
		for range 200 {
			if c, err := DialTCP(t.Context(), "tcp", addr, nil, 0); err == nil {
				t.Fatalf("connected from %v to %v", c.LocalAddr(), c.RemoteAddr())
			}
		}
		ln, err := ListenTCP(t.Context(), "tcp", addr, 0)
		ok(t, err)
		ok(t, ln.Close())
	}
}

func TestBuffersAreSetBeforeTheFirstWindowIsOffered(t *testing.T) {
	const buffer = 4 << 10
	ln, err := ListenTCP(t.Context(), "tcp", "127.0.0.1:0", buffer)
	ok(t, err)
	defer ln.Close()
	dialled, err := DialTCP(t.Context(), "tcp", ln.Addr().String(), nil, buffer)
	ok(t, err)
	accepted, err := ln.Accept()
	ok(t, err)
	for _, c := range []net.Conn{dialled, accepted} {
		var info *unix.TCPInfo
		New(c).control(func(fd int) { info, err = unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO) })
		if ok(t, errors.Join(err, c.Close())); info.Snd_wnd == 0 || info.Snd_wnd > 2*buffer {
			t.Errorf("the peer of %v offers %d bytes", c.LocalAddr(), info.Snd_wnd)
		}
	}
}
