package command

import (
	"os"

	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/internal/textio"
)

// Stdout returns an output, and tickets by which a message of s is taken only
// when the output has written it.
func Stdout(s *socket.Socket, failed func(error)) (*textio.Output, *socket.Tickets) {
	const grain = 512 // bytes
	tickets := s.Tickets(grain)
	return textio.NewOutput(os.Stdout, tickets.Reach, failed), tickets
}
