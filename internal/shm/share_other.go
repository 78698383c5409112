//go:build !linux || portable

package shm

import (
	"github.com/mangrove-sp/mangrove/internal/netconn"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

func share(*netconn.Conn, bool, int) (_ wire.Stream, tried bool, _ error) { return nil, false, nil }
