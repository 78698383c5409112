package redis

import (
	"errors"

	goredis "github.com/redis/go-redis/v9"
)

// isPassing reports whether the server has turned a command down only for now.
func isPassing(err error) bool {
	return goredis.IsMaxClientsError(err) || goredis.IsLoadingError(err) || goredis.IsMasterDownError(err) ||
		goredis.IsClusterDownError(err) || goredis.HasErrorPrefix(err, "BUSY ")
}

// isRefusal reports whether the server objects to one command, on a connection
// that is otherwise of use.
func isRefusal(err error) bool {
	_, answered := errors.AsType[goredis.Error](err)
	return answered && !isPassing(err) && !goredis.IsAuthError(err)
}
