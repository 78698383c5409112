package redis

import (
	"errors"
	"fmt"

	goredis "github.com/redis/go-redis/v9"

	"github.com/mangrove-sp/mangrove/internal/netconn"
)

// isPassing reports whether the server has turned a command down only for now.
func isPassing(err error) bool {
	return goredis.IsMaxClientsError(err) || goredis.IsLoadingError(err) || goredis.IsMasterDownError(err) ||
		goredis.IsClusterDownError(err) || goredis.HasErrorPrefix(err, "BUSY ")
}

// explainHangUp is for what may be the first command on a connection. At maxclients the server
// says why it hangs up, but go-redis takes that for a server that lacks HELLO, and reports what follows.
func explainHangUp(err error) error {
	if netconn.IsHangUp(err) {
		return fmt.Errorf("the server hung up before it answered; it may be at maxclients, or need TLS (rediss://): %w", err)
	}
	return err
}

// isRefusal reports whether the server objects to one command, on a connection
// that is otherwise of use.
func isRefusal(err error) bool {
	_, answered := errors.AsType[goredis.Error](err)
	return answered && !isPassing(err) && !goredis.IsAuthError(err)
}
