package netconn

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// Here SO_REUSEADDR would let another program take the port.
const sharesPorts = false

// Windows has codes of its own, which package syscall's Unix names never match.
var (
	resets      = []error{windows.WSAECONNRESET, windows.WSAECONNABORTED, windows.ERROR_NETNAME_DELETED}
	brokenPipes = []error{windows.WSAESHUTDOWN, windows.ERROR_BROKEN_PIPE, windows.ERROR_NO_DATA}
)

func setOption(fd uintptr, option, value int) {
	_ = windows.SetsockoptInt(windows.Handle(fd), windows.SOL_SOCKET, option, value)
}

// HungUp reports whether the peer has closed, even though input may be left.
func (c *Conn) HungUp() (hungUp bool) {
	const sioTCPInfo, established = 0xD8000027, 4
	c.control(func(fd int) {
		var version, size uint32
		var info [22]uint32 // TCP_INFO_v0, which starts with the state
		err := windows.WSAIoctl(windows.Handle(fd), sioTCPInfo, (*byte)(unsafe.Pointer(&version)), 4,
			(*byte)(unsafe.Pointer(&info)), uint32(unsafe.Sizeof(info)), &size, nil, 0)
		hungUp = err == nil && info[0] != established
	})
	return hungUp
}
