//go:build !(linux || darwin) || portable

package netconn

import "time"

// Here every write is left to the writer, and every wait to the runtime. The
// build tag "portable" selects this on Linux, so that it can be tested.

type attempt struct{}

// AwaitInput leaves the waiting to Read.
func (*Conn) AwaitInput(func()) error { return nil }

func (*Conn) writeOnce(_, _ []byte) int         { return 0 }
func (*Conn) readableWithin(time.Duration) bool { return true }
func (*Conn) writableWithin(time.Duration) bool { return false }
func (*Conn) stirred() bool                     { return false }
