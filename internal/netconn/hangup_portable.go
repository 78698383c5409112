//go:build !windows && (!(linux || darwin) || portable)

package netconn

// HungUp is unknown here.
func (*Conn) HungUp() bool { return false }
