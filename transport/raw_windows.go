package transport

import "time"

type attempt struct{}

// Windows has no write that never waits, so the writer sends everything.
func (*rawConn) tryWrite([]byte) int { return 0 }

func (*rawConn) hungUp() bool { return false }

func (*rawConn) readableWithin(time.Duration) bool { return true }
