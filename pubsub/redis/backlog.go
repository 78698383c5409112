package redis

import (
	"context"
	"errors"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/mangrove-sp/mangrove/pubsub"
)

var errUnheard = errors.New("the last subscriber left while messages were on their way, and may have left more unread than are counted here")

// lookForAudience decides whether to hold. The program hears of that as it does
// on SP, by a peer that goes and comes.
func (s *sender) lookForAudience(ctx context.Context, pipe goredis.Pipeliner) error {
	var roll rollCall
	roll.call(ctx, pipe)
	if _, err := pipe.Exec(ctx); err != nil {
		return err
	}
	if nobody := isEmpty(roll[0]); nobody != s.holding {
		e := pubsub.Event{Kind: pubsub.Connected, Peer: &pubsub.Peer{Addr: subscribersChannel}}
		if s.holding = nobody; nobody {
			e.Kind = pubsub.Disconnected
		}
		s.cfg.OnEvent(e)
	}
	return nil
}

// A rollCall counts the subscribers from within a pipeline, which costs no round
// trip: before its first message, before its last, and after that.
type rollCall []*goredis.MapStringIntCmd

func (r *rollCall) call(ctx context.Context, pipe goredis.Pipeliner) {
	*r = append(*r, pipe.PubSubNumSub(ctx, subscribersChannel))
}

func isEmpty(count *goredis.MapStringIntCmd) bool { return count.Val()[subscribersChannel] == 0 }

// verdict says until when a subscriber can be assumed, and whether the pipeline
// had one throughout. One that was sent the last message may leave before the
// last count, and has missed nothing.
func (r rollCall) verdict(receiversOfLast int64) (trusted time.Time, err error) {
	during, gone := r[:len(r)-1], isEmpty(r[len(r)-1])
	if !gone {
		trusted = time.Now().Add(audienceTrusted)
	}
	if slices.ContainsFunc(during, isEmpty) || gone && receiversOfLast == 0 {
		err = errUnheard
	}
	return trusted, err
}
