//go:build !linux

package textio

import "io"

// awaitRoom can't look into a pipe here, so it returns what one usually holds.
func awaitRoom(io.Writer, func()) int { return 64 << 10 }
