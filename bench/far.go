package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A long link is a network namespace with one tun device, which holds each packet
// for a while and hands it back with its addresses swapped. What is sent to
// farHost thus arrives at nearHost, late, through the kernel's real TCP.
const nearHost, farHost = "10.77.0.1", "10.77.0.2"

// overLongLink runs a job in such a namespace or, if it has a Bandwidth, in one whose loopback is limited to that.
func overLongLink(ctx context.Context, _ *lab, j job) (r result, err error) {
	spec, _ := json.Marshal(j) // plain fields always encode
	cmd := exec.CommandContext(ctx, "/proc/self/exe", "far", string(spec))
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
	}
	out, err := cmd.Output()
	if err != nil {
		return nil, err
	}
	return r, json.Unmarshal(out, &r)
}

// far is the main function of the process that owns the namespace.
func far(spec string) error {
	var j job
	err := json.Unmarshal([]byte(spec), &j)
	from, to := nearHost, farHost
	if j.Bandwidth != "" {
		from, to, err = "127.0.0.1", "127.0.0.1", errors.Join(err, narrow(j.Bandwidth))
	} else if tun, failed := openTun(); failed == nil {
		go reflectLate(tun, j.RoundTrip/2)
	} else {
		err = failed
	}
	if err != nil {
		return err
	}
	j.URL = "tcp://" + from + ":5555"
	r, err := (&lab{dir: j.Certs}).between(ctx, j, "tcp://"+to+":5555")
	return errors.Join(err, json.NewEncoder(os.Stdout).Encode(r))
}

func narrow(bandwidth string) error {
	for _, line := range []string{"ip link set lo up mtu 1500", "tc qdisc add dev lo root tbf rate " + bandwidth + " burst 32kb latency 50ms"} {
		words := strings.Fields(line)
		if out, err := exec.CommandContext(ctx, words[0], words[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s (from iproute2): %w: %s", line, err, out)
		}
	}
	return nil
}

const mtu = 9000

func openTun() (*os.File, error) {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	control, noSocket := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	set := func(fd int, what uint, fill func(*unix.Ifreq)) {
		request, _ := unix.NewIfreq("far") // the name is short enough
		if fill(request); err == nil {
			err = unix.IoctlIfreq(fd, what, request)
		}
	}
	set(fd, unix.TUNSETIFF, func(r *unix.Ifreq) { r.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI) })
	set(control, unix.SIOCSIFADDR, func(r *unix.Ifreq) { _ = r.SetInet4Addr([]byte{10, 77, 0, 1}) })
	set(control, unix.SIOCSIFDSTADDR, func(r *unix.Ifreq) { _ = r.SetInet4Addr([]byte{10, 77, 0, 2}) })
	set(control, unix.SIOCSIFMTU, func(r *unix.Ifreq) { r.SetUint32(mtu) })
	set(control, unix.SIOCSIFFLAGS, func(r *unix.Ifreq) { r.SetUint16(unix.IFF_UP) })
	return os.NewFile(uintptr(fd), "tun"), errors.Join(err, noSocket)
}

func reflectLate(tun *os.File, delay time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	line := make(chan packet, 1<<16)
	go func() {
		for p := range line {
			time.Sleep(time.Until(p.due))
			_, _ = tun.Write(p.data) // a lost packet is TCP's business
		}
	}()
	for buf := make([]byte, mtu); ; {
		n, err := tun.Read(buf)
		if err != nil {
			return
		}
		if n >= 20 && buf[0]>>4 == 4 { // IPv4, whose checksums don't notice a swap
			buf[15], buf[19] = buf[19], buf[15]
			line <- packet{append([]byte{}, buf[:n]...), time.Now().Add(delay)}
		}
	}
}
