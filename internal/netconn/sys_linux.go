//go:build !portable

package netconn

import (
	"time"

	"go.nanomsg.org/mangos/v3"
	"golang.org/x/sys/unix"
)

// CanMeasureQueue says whether Queued knows anything.
const CanMeasureQueue = true

// Queued is what the kernel holds for the peer: on TCP the bytes that are not
// acknowledged, on ipc the memory of those that are not read.
func (c *Conn) Queued() (n int) {
	c.control(func(fd int) { n, _ = unix.IoctlGetInt(fd, unix.SIOCOUTQ) })
	return n
}

// Silence is how long the peer's host has ignored retransmissions or probes.
func (c *Conn) Silence() (d time.Duration) {
	c.control(func(fd int) {
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		if err == nil && (info.Retransmits > 1 || info.Probes > 1) {
			d = time.Duration(info.Last_ack_recv) * time.Millisecond
		}
	})
	return d
}

const pollHungUp = unix.POLLRDHUP

// Credentials returns the mangos options that identify an ipc peer.
func (c *Conn) Credentials() (ids map[string]int) {
	c.control(func(fd int) {
		if id, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			ids = map[string]int{mangos.OptionPeerPID: int(id.Pid), mangos.OptionPeerUID: int(id.Uid), mangos.OptionPeerGID: int(id.Gid)}
		}
	})
	return ids
}
