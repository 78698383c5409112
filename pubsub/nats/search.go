package nats

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// search takes the place of the stream's memory for ids, after an outage that has outlasted it.
// It returns how many of the next messages the stream has had, up to most.
func (s *sender) search(ctx context.Context, most int) (found int, err error) {
	bounded, cancel := s.within(ctx)
	defer cancel()
	stream, err := s.js.Stream(bounded, s.stream)
	if err != nil {
		return 0, err
	}
	last := stream.CachedInfo().State.LastSeq
	if last <= s.lastSeq {
		return 0, nil
	}
	consumer, err := s.consume(bounded, jetstream.ConsumerConfig{OptStartSeq: s.lastSeq + 1, HeadersOnly: true})
	if isRefusal(err) { // as on a work queue
		return 0, errUnsearchable
	} else if err != nil {
		return 0, err
	}
	defer s.discard(consumer)
	left := consumer.CachedInfo().NumPending
	complete := left >= last-s.lastSeq
	for left > 0 && found < most {
		page, err := consumer.Fetch(int(min(left, mostUnconfirmed)), jetstream.FetchMaxWait(s.cfg.StallTimeout))
		if err != nil {
			return 0, err
		}
		before := left
		for m := range page.Messages() {
			left--
			if number, ours := strings.CutPrefix(m.Headers().Get(natsgo.MsgIdHdr), s.id); ours {
				if n, _ := strconv.ParseUint(number, 36, 64); n >= s.done {
					found = max(found, int(min(n-s.done+1, uint64(most))))
				}
			}
		}
		if left == before || ctx.Err() != nil {
			return 0, cmp.Or(page.Error(), natsgo.ErrTimeout)
		}
	}
	if found < most && !complete {
		return found, errUnsearchable
	}
	return found, nil
}
