package nats

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/mangrove-sp/mangrove/pubsub"
)

// This file has JetStream's two ways of publishing. nats.go's own calls for that repeat
// messages out of order, and have no batches.

// A reply is the stream's answer to a message or a batch.
type reply struct {
	Type      string // empty unless it is news from the middle of a batch
	Seq       uint64
	Count     int // messages of a batch that the stream has
	Duplicate bool
	Error     *jetstream.APIError
}

func (s *sender) token() string { return s.id + "-" + strconv.FormatUint(s.attempts, 36) }

func (s *sender) takes(subject string) bool {
	return slices.ContainsFunc(s.info.Config.Subjects, func(pattern string) bool { return covers(pattern, subject) })
}

func (s *sender) publish(i int, m pubsub.Message, replyTo string) error {
	subject, header := subjectFor(s.stream, m.Topic)
	if !s.takes(subject) {
		return fmt.Errorf("%w: it takes %q, and not %.100q", errNotCovered, s.info.Config.Subjects, subject)
	}
	if header != "" {
		s.msg.Header.Set(topicHeader, header)
		defer s.msg.Header.Del(topicHeader)
	}
	s.msg.Subject, s.msg.Reply, s.msg.Data, s.msg.Header[jetstream.MsgIDHeader][0] = subject, replyTo, m.Payload, s.idOf(i)
	return s.conn.PublishMsg(&s.msg)
}

// await returns the next reply whose subject has this attempt's prefix, and the rest of that.
func (s *sender) await(ctx context.Context, prefix string) (r reply, rest string, err error) {
	for bounded := false; ; {
		if len(s.replies) == 0 && !bounded {
			var cancel context.CancelFunc
			ctx, cancel = s.within(ctx)
			defer cancel() // it is reached only once
			bounded = true
		}
		select {
		case <-ctx.Done():
			return r, "", ctx.Err()
		case m := <-s.replies:
			if rest, ours := strings.CutPrefix(m.Subject, prefix); ours && len(m.Data) == 0 {
				return r, "", natsgo.ErrNoResponders
			} else if ours {
				err = json.Unmarshal(m.Data, &r)
				return r, rest, err
			}
		}
	}
}

// sendEach asks for a reply to each message. It also reports whether the last was new to the stream.
func (s *sender) sendEach(ctx context.Context, messages []pubsub.Message) (n int, fresh bool, unsent error) {
	prefix, sent := s.inbox+"."+s.token()+".", 0
	for ; sent < len(messages); sent++ {
		if sent > 0 && !s.conn.IsConnected() { // a connection of the user's may buffer, and send these first
			unsent = natsgo.ErrTimeout
			break
		} else if unsent = s.publish(sent, messages[sent], prefix+strconv.Itoa(sent)); unsent != nil {
			break
		}
	}
	for ; n < sent; n++ {
		switch r, index, err := s.await(ctx, prefix); {
		case err != nil:
			return n, false, err
		case index != strconv.Itoa(n):
			return n, false, errSkipped
		case r.Error != nil:
			return n, false, r.Error
		case r.Duplicate && r.Seq < s.lastSeq:
			return n + 1, false, errOvertaken
		default:
			s.lastSeq, fresh = r.Seq, !r.Duplicate
		}
	}
	return n, fresh, unsent
}

var errSkipped = errors.New("a message was lost on its way to the stream")

// sendBatch uses the server's fast batches, whose state is in the reply subject. They stop at
// the first message that is missing or refused. The server sends news at least every so many messages.
func (s *sender) sendBatch(ctx context.Context, messages []pubsub.Message, every int) (int, error) {
	const start, more, last = ".0.$FI", ".1.$FI", ".2.$FI"
	prefix := s.inbox + "." + s.token() + "." + strconv.Itoa(every) + ".fail."
	for i, m := range messages {
		step := more
		if i == 0 {
			step = start
		} else if i == len(messages)-1 {
			step = last
		}
		if err := s.publish(i, m, prefix+strconv.Itoa(i+1)+step); err != nil {
			return 0, errors.New(err.Error()) // it is not about the first message, and comes again in its turn
		}
	}
	for {
		switch r, _, err := s.await(ctx, prefix); {
		case err != nil:
			return 0, err
		case r.Type == "" && r.Error == nil && r.Count == len(messages):
			s.lastSeq = max(s.lastSeq, r.Seq)
			return r.Count, nil
		case r.Type != "ack":
			return 0, errSkipped
		}
	}
}
