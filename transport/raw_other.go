//go:build !linux

package transport

import "time"

const canMeasureQueue = false

// pollHungUp adds nothing here: poll always reports POLLHUP.
const pollHungUp = 0

func (*rawConn) queued() int                 { return 0 }
func (*rawConn) silence() time.Duration      { return 0 }
func (*rawConn) credentials() map[string]int { return nil }
