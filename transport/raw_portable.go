//go:build !linux && !darwin

package transport

import "time"

// Here every write is left to the writer, and every wait to the runtime.

type attempt struct{}

func (*rawConn) tryWrite(_, _ []byte) int          { return 0 }
func (*rawConn) awaitInput(func()) error           { return nil }
func (*rawConn) hungUp() bool                      { return false }
func (*rawConn) readableWithin(time.Duration) bool { return true }
func (*rawConn) writableWithin(time.Duration) bool { return false }
