package transport

import (
	"context"
	"net"

	"github.com/Microsoft/go-winio"
)

// On Windows, ipc is a named pipe, as it is for nng and mangos.
const pipePrefix = `\\.\pipe\`

func dialIPC(ctx context.Context, path string) (net.Conn, error) {
	return winio.DialPipeContext(ctx, pipePrefix+path)
}

func listenIPC(_ context.Context, path string, s settings) (net.Listener, error) {
	const ownerOnly, everyone = "D:P(A;;GA;;;OW)", "D:P(A;;GA;;;OW)(A;;GRGW;;;WD)"
	config := winio.PipeConfig{SecurityDescriptor: s.pipeACL, InputBufferSize: s.pipeInput, OutputBufferSize: s.pipeOutput}
	switch {
	case s.pipeACL != "" || s.IPCMode == 0:
	case s.IPCMode&0o002 != 0:
		config.SecurityDescriptor = everyone
	default:
		config.SecurityDescriptor = ownerOnly
	}
	return winio.ListenPipe(pipePrefix+path, &config)
}
