package transport

import (
	"time"

	"go.nanomsg.org/mangos/v3"
	"golang.org/x/sys/unix"
)

const canMeasureQueue = true

// queued is what the kernel holds for the peer: on TCP the bytes that are not
// acknowledged, on ipc the memory of those that are not read.
func (r *rawConn) queued() (n int) {
	r.control(func(fd int) { n, _ = unix.IoctlGetInt(fd, unix.SIOCOUTQ) })
	return n
}

// silence is how long the peer's host has ignored retransmissions or probes.
func (r *rawConn) silence() (d time.Duration) {
	r.control(func(fd int) {
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		if err == nil && (info.Retransmits > 1 || info.Probes > 1) {
			d = time.Duration(info.Last_ack_recv) * time.Millisecond
		}
	})
	return d
}

const pollHungUp = unix.POLLRDHUP

// credentials returns the mangos options that identify an ipc peer.
func (r *rawConn) credentials() (ids map[string]int) {
	r.control(func(fd int) {
		if c, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			ids = map[string]int{mangos.OptionPeerPID: int(c.Pid), mangos.OptionPeerUID: int(c.Uid), mangos.OptionPeerGID: int(c.Gid)}
		}
	})
	return ids
}
