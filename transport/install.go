package transport

import "github.com/mangrove-sp/mangrove/internal/endpoint"

// Install makes every mangos socket in the program use the buffered streams
// for tcp, ipc, tls+tcp, ws and wss, from its next Listen or Dial on. The
// stock transports' options keep their meaning.
//
// Call it from main. The last transport registered for a scheme wins, and the
// stock ones register while packages are initialised.
func Install() {
	l, _ := Link{}.WithDefaults() // the zero value is in range
	// As in stock mangos, the umask decides an ipc file's mode.
	endpoint.Install(endpoint.Settings{MaxSize: l.MaxSize, MaxPeers: l.MaxPeers, HandshakeTimeout: l.HandshakeTimeout, StallTimeout: l.StallTimeout})
}
