package netconn

import (
	"context"
	"net"

	"github.com/Microsoft/go-winio"
)

// On Windows, ipc is a named pipe, as it is for nng and mangos.
const pipePrefix = `\\.\pipe\`

// DialIPC connects to a named pipe.
func DialIPC(ctx context.Context, path string) (net.Conn, error) {
	return winio.DialPipeContext(ctx, pipePrefix+path)
}

// ListenIPC listens on a named pipe.
func ListenIPC(_ context.Context, path string, s IPC) (net.Listener, error) {
	const ownerOnly, everyone = "D:P(A;;GA;;;OW)", "D:P(A;;GA;;;OW)(A;;GRGW;;;WD)"
	config := winio.PipeConfig{SecurityDescriptor: s.PipeACL, InputBufferSize: s.PipeInput, OutputBufferSize: s.PipeOutput}
	switch {
	case s.PipeACL != "" || s.Mode == 0:
	case s.Mode&0o002 != 0:
		config.SecurityDescriptor = everyone
	default:
		config.SecurityDescriptor = ownerOnly
	}
	return winio.ListenPipe(pipePrefix+path, &config)
}
