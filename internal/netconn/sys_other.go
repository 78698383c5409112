//go:build !linux || portable

package netconn

import "time"

// CanMeasureQueue says whether Queued knows anything.
const CanMeasureQueue = false

// Queued is unknown here.
func (*Conn) Queued() int { return 0 }

// Silence is unknown here.
func (*Conn) Silence() time.Duration { return 0 }

// Credentials are unknown here.
func (*Conn) Credentials() map[string]int { return nil }
