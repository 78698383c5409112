package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/notice"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// A sender gives each message an id, by which the stream knows a copy, and sends all that is
// not confirmed again. It keeps their order by never sending one that could be stored while
// an earlier one is not.
type sender struct {
	*session
	info    *jetstream.StreamInfo
	replies chan *natsgo.Msg
	inbox   string
	msg     natsgo.Msg

	done     uint64    // messages that are confirmed or given up
	lastSeq  uint64    // of the last that is confirmed
	attempts uint64    // numbers the replies
	unsure   time.Time // when the first attempt left that may have stored some of the rest
	refusal  doubt

	roundTrip time.Duration // to the server, at the start
	span      int           // bounds the bytes of a fresh attempt
	confirmed atomic.Int64
}

const (
	headerSize      = 64 // the most that an id adds to a message
	mostUnconfirmed = 4096
	leastSpan       = 32 << 10
	bytesPerNews    = 128 << 10 // of a batch
)

// OpenSender implements [pubsub.Engine].
func (e Engine) OpenSender(ctx context.Context, url string, cfg pubsub.Config) (pubsub.Sender, error) {
	s := new(sender)
	return s, e.open(ctx, url, cfg, subscribers, s.start)
}

func (s *sender) start(ctx context.Context, session *session) error {
	stream, err := session.ensure(ctx)
	if err != nil {
		return err
	}
	s.session, s.info, s.inbox = session, stream.CachedInfo(), session.conn.NewInbox()
	s.lastSeq, s.msg.Header = s.info.State.LastSeq, natsgo.Header{natsgo.MsgIdHdr: {""}}
	cfg, name := s.info.Config, slog.String("stream", s.stream)
	ours := func(subject string) bool { first, _, _ := strings.Cut(subject, "."); return covers(first, s.stream) }
	switch {
	case !slices.ContainsFunc(cfg.Subjects, ours):
		return fmt.Errorf("the stream takes the subjects %q, and Mangrove publishes under %q", cfg.Subjects, s.stream+".>")
	case cfg.NoAck:
		return errors.New("the stream has no_ack set, so it would confirm nothing")
	case s.cfg.StoreBytes != 0 && s.cfg.StoreBytes != cfg.MaxBytes, s.cfg.StoreAge != 0 && s.cfg.StoreAge != cfg.MaxAge:
		notice.OtherBounds.Log(s.cfg.Logger, slog.LevelWarn, name, slog.Int64("bytes", cfg.MaxBytes), slog.Duration("age", cfg.MaxAge))
	}
	if s.window() == 1 {
		notice.OneByOne.Log(s.cfg.Logger, slog.LevelWarn, name)
	}
	began := time.Now()
	if err = s.conn.FlushWithContext(ctx); err != nil {
		return err
	}
	s.roundTrip = time.Since(began)
	s.replies = make(chan *natsgo.Msg, 2*mostUnconfirmed) // with room for the late ones of a failed attempt
	if err = s.keep(s.conn.ChanSubscribe(s.inbox+".>", s.replies)); err != nil {
		return err
	}
	return s.answerAs(ctx, publishers, always)
}

// Limit implements [pubsub.DurableSender].
func (s *sender) Limit() (size int, reason string) {
	size, reason = int(s.conn.MaxPayload()), "the NATS server's max_payload"
	if own := int(s.info.Config.MaxMsgSize); own > 0 && own < size {
		size, reason = own, "the stream's max_msg_size"
	}
	if all := s.info.Config.MaxBytes; all > 0 && all/2 < int64(size) { // a larger one may be confirmed, and removed at once
		size, reason = int(all/2), "the stream's max_bytes"
	}
	return max(0, size-headerSize), reason
}

// Confirmed implements [pubsub.DurableSender].
func (s *sender) Confirmed() int64 { return s.confirmed.Load() }

// window is how many messages may be on their way. The server keeps a batch in order. Without
// that, a message can overtake one that a full stream or a change of leader has turned away.
func (s *sender) window() int {
	if cfg := s.info.Config; cfg.AllowBatchPublish || cfg.Replicas <= 1 && cfg.Discard == jetstream.DiscardOld {
		return mostUnconfirmed
	}
	return 1
}

// Send implements [pubsub.Sender]. Its error is for messages that the stream will never take.
func (s *sender) Send(ctx context.Context, batch []pubsub.Message) error {
	var lost pubsub.LossError
	var unknown error // it may concern any of the batch
	for len(batch) > 0 && ctx.Err() == nil {
		n, err := s.attempt(ctx, batch[:min(len(batch), s.window())])
		if s.confirmed.Add(int64(n)); isHopeless(err) {
			lost.Messages, lost.Bytes = lost.Messages+1, lost.Bytes+int64(len(batch[n].Topic)+len(batch[n].Payload))
			n, lost.Cause, err = n+1, cmp.Or(lost.Cause, err), nil
		} else if errors.Is(err, errOvertaken) || errors.Is(err, errUnsearchable) {
			unknown, err = cmp.Or(unknown, err), nil
		}
		batch, s.done = batch[n:], s.done+uint64(n)
		if err == nil {
			s.refusal = doubt{}
			s.succeeded()
			s.report(nil)
		} else if ctx.Err() == nil {
			s.diagnose(ctx, err)
			_ = await.Pause(ctx, retryAfter) // the loop looks at ctx
		}
	}
	if s.unsure = (time.Time{}); len(batch) > 0 {
		return ctx.Err()
	}
	if unknown != nil || lost.Cause == nil {
		return errors.Join(lost.Cause, unknown)
	}
	return &lost
}

var (
	errNotCovered   = errors.New("the stream has no subject for a message")
	errUnsearchable = errors.New("some may be stored twice: their confirmation was lost, and the stream can no longer say whether it has had them")
	errOvertaken    = errors.New("all were stored, but one has overtaken another when the connection broke")
)

func isRefusal(err error) bool {
	_, answered := errors.AsType[*jetstream.APIError](err)
	return answered && !isPassing(err)
}

func isHopeless(err error) bool {
	return errors.Is(err, errNotCovered) || errors.Is(err, natsgo.ErrMaxPayload) ||
		hasCode(err, jetstream.JSErrCodeStreamMessageExceedsMaximum) || hasCode(err, codeHeaderSize)
}

// attempt returns how many of the first messages are confirmed, and why the next is not.
// After a failure it goes on one by one, until it comes to a message that is new to the stream.
func (s *sender) attempt(ctx context.Context, messages []pubsub.Message) (n int, err error) {
	began := time.Now()
	switch s.attempts++; {
	case s.unsure.IsZero():
		n, err = s.sendFresh(ctx, messages)
	case time.Since(s.unsure) > s.info.Config.Duplicates/2: // the stream is about to forget the ids
		if n, err = s.search(ctx, len(messages)); err == nil || errors.Is(err, errUnsearchable) {
			s.unsure = time.Time{}
		}
	default:
		var fresh bool
		if n, fresh, err = s.sendEach(ctx, messages[:1]); fresh {
			s.unsure = time.Time{}
		} else if isRefusal(err) { // so it has none of them
			s.unsure = began
		}
	}
	if err != nil && s.unsure.IsZero() && !errors.Is(err, errUnsearchable) {
		s.unsure = began
	}
	return n, err
}

// sendFresh sends the first of some messages that the stream can't have yet. Each time it takes
// more, up to what the link has carried in half of the wait for an answer, so that a narrow one doesn't look dead.
func (s *sender) sendFresh(ctx context.Context, messages []pubsub.Message) (n int, err error) {
	count, size, began := 0, 0, time.Now()
	for ; count < len(messages) && size < max(s.span, leastSpan); count++ {
		m := messages[count]
		if subject, _ := subjectFor(s.stream, m.Topic); count > 0 && !s.takes(subject) {
			break // it would leave all before it in doubt
		}
		size += headerSize + len(m.Topic) + len(m.Payload)
	}
	if count > 1 && s.info.Config.AllowBatchPublish {
		n, err = s.sendBatch(ctx, messages[:count], min(1+bytesPerNews*count/size, 500))
	} else {
		n, _, err = s.sendEach(ctx, messages[:count])
	}
	if s.span = 0; err == nil {
		spare, took := s.firstPatience()-s.roundTrip, max(time.Since(began)-s.roundTrip, 1)
		s.span = int(float64(size) * max(0, min(4, float64(spare/2)/float64(took))))
	}
	return n, err
}

// diagnose reports why an attempt has failed, as a refusal if waiting won't help.
func (s *sender) diagnose(ctx context.Context, err error) {
	bounded, cancel := s.within(ctx)
	defer cancel()
	refused := isRefusal(err)
	if stream, failed := s.js.Stream(bounded, s.stream); failed == nil {
		if !stream.CachedInfo().Created.Equal(s.info.Created) {
			s.lastSeq = 0
		}
		s.info = stream.CachedInfo()
	} else if errors.Is(failed, jetstream.ErrStreamNotFound) {
		err, refused = s.errDeleted(), true
	}
	if errors.Is(err, natsgo.ErrNoResponders) {
		err = fmt.Errorf("the stream %s has no leader, or JetStream is not ready", s.stream)
	}
	cause := s.explain(err)
	for _, kind := range []error{natsgo.ErrAuthorization, natsgo.ErrAuthExpired, natsgo.ErrAuthRevoked, natsgo.ErrPermissionViolation, natsgo.ErrConnectionClosed} {
		refused = refused || errors.Is(cause, kind)
	}
	if s.refusal.settled(s.session, refused) {
		err = fmt.Errorf("%w: %w", pubsub.ErrRefused, cause)
	}
	s.report(err)
}

// idOf returns the id of a message that is not yet done, of which the first has the index 0.
func (s *sender) idOf(i int) string { return s.id + strconv.FormatUint(s.done+uint64(i), 36) }
