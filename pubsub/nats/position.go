package nats

import (
	"context"
	"errors"
	"strconv"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/mangrove-sp/mangrove/pubsub"
)

// A position is how far a receiver has come.
type position struct {
	life  string    // of the stream, which starts anew when it is deleted and made again
	forks int       // how often its numbers have gone back
	next  uint64    // 0 until the start is known
	stamp time.Time // of the message before that, if it was received
	gaps  []*pubsub.GapError

	missing, shrunk doubt
	deleted         bool // that has been told
}

func lifeOf(info *jetstream.StreamInfo) string {
	return info.Config.Name + "-" + strconv.FormatInt(info.Created.UnixMicro(), 36)
}

var (
	errDoubt    = errors.New("the stream may be gone, or have lost messages")
	errRemoved  = errors.New("they have gone from the stream: it was purged, or has reached a limit, or they were deleted")
	errWentBack = errors.New("the stream has lost messages that this end has had, so their numbers may come again")
	errUnmet    = errors.New("the stream can't start where this end has asked: that is before its oldest message or beyond its next")
)

// Stream implements [pubsub.DurableReceiver].
func (p *position) Stream() string {
	if p.forks > 0 {
		return p.life + "." + strconv.Itoa(p.forks)
	}
	return p.life
}

func (p *position) gap(missed uint64, cause error) {
	p.gaps = append(p.gaps, &pubsub.GapError{Missed: int64(missed), Cause: cause})
}

func (p *position) skipTo(seq uint64) {
	if seq > p.next {
		p.gap(seq-p.next, errRemoved)
		p.next, p.stamp = seq, time.Time{}
	}
}

// locate checks the position against the stream as it is now, and notes any gap.
func (r *receiver) locate(ctx context.Context) error {
	stream, err := r.js.Stream(ctx, r.stream)
	switch missing := errors.Is(err, jetstream.ErrStreamNotFound); {
	case r.missing.settled(r.session, missing):
		r.tellDeleted()
		return r.errDeleted()
	case missing:
		return errDoubt
	case err != nil:
		return err
	}
	info := stream.CachedInfo()
	info.Config.AllowDirect = false // so that GetMsg asks the leader, and not a replica that may lag
	if !r.mayRead() {
		err = r.claim(ctx, info)
	} else if r.next == 0 {
		err = r.begin(ctx, info)
	}
	if err != nil {
		return err
	}
	last := info.State.LastSeq
	switch shrunk := r.life == lifeOf(info) && r.next > last+1; {
	case r.life != lifeOf(info):
		r.tellDeleted()
		r.life, r.next, r.stamp = lifeOf(info), 1, time.Time{}
	case r.shrunk.settled(r.session, shrunk):
		r.gap(0, errWentBack)
		r.next, r.stamp, r.forks = last+1, time.Time{}, r.forks+1
	case shrunk:
		return errDoubt
	case !r.stamp.IsZero():
		if m, err := stream.GetMsg(ctx, r.next-1); err == nil && !m.Time.Equal(r.stamp) {
			r.gap(0, errWentBack)
			r.stamp = time.Time{}
		} else if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
			return err
		}
	}
	if r.deleted = false; r.name != nil {
		if err := r.name.follow(ctx, r.Stream(), r.life, r.next-1); err != nil {
			return err
		}
	}
	if r.skipTo(info.State.FirstSeq); r.next > last || !r.present {
		return nil
	}
	// The last consumer may have stopped at a message that nats.go swallows, since it takes one
	// with no payload and a Status header for the server's own.
	switch m, err := stream.GetMsg(ctx, r.next, jetstream.WithGetMsgSubject(">")); {
	case err == nil:
		r.held = []pubsub.Message{r.pass(m.Sequence, m.Time, m.Subject, m.Header, m.Data)}
	case errors.Is(err, jetstream.ErrMsgNotFound):
		r.skipTo(last + 1)
	default:
		return err
	}
	return nil
}

// pass moves the position past a message, after any gap before it.
func (r *receiver) pass(seq uint64, stamp time.Time, subject string, header natsgo.Header, data []byte) pubsub.Message {
	r.skipTo(seq)
	r.next, r.stamp = seq+1, stamp
	return pubsub.Message{Topic: topicOf(r.stream, subject, header), Payload: data, Seq: seq}
}

func (r *receiver) tellDeleted() {
	if !r.deleted {
		r.deleted = true
		r.gap(0, r.errDeleted())
	}
}

// claim takes the name, and goes on at its place.
func (r *receiver) claim(ctx context.Context, info *jetstream.StreamInfo) error {
	begun, gaps := r.next != 0, len(r.gaps)
	place, err := r.name.claim(ctx, func() (_ place, err error) {
		if !begun {
			err = r.begin(ctx, info)
		}
		return place{Life: r.life, Taken: r.next - 1}, err
	})
	if err != nil {
		if !begun {
			r.next = 0 // a rival may have been quicker, and its place wins over Start
		}
		if errors.Is(err, errDoubt) { // after any other error the place may be ours, and so may Start's gap
			r.gaps = r.gaps[:gaps]
		}
		return err
	}
	replaced := begun && place.Life != r.life && place.Life == lifeOf(info) // while another had the name
	if replaced {
		r.tellDeleted()
	}
	if !begun || replaced || place.Life == r.life && place.Taken >= r.next {
		r.life, r.next, r.stamp = place.Life, place.Taken+1, time.Time{}
	}
	return nil
}

// begin follows Config.Start.
func (r *receiver) begin(ctx context.Context, info *jetstream.StreamInfo) error {
	state, start := info.State, r.cfg.Start
	next := state.LastSeq + 1
	seq, isSeq := start.Seq()
	switch t, isTime := start.Time(); {
	case start == pubsub.Oldest:
		next = max(1, state.FirstSeq)
	case isSeq && seq <= next:
		next = seq
	case isTime && state.Msgs > 0 && !t.After(state.FirstTime):
		if next = state.FirstSeq; next > 1 && t.Before(state.FirstTime) {
			r.gap(0, errUnmet)
		}
	case isTime && state.Msgs > 0 && !t.After(state.LastTime):
		consumer, err := r.consume(ctx, jetstream.ConsumerConfig{OptStartTime: &t})
		if err != nil {
			return err
		}
		next = consumer.CachedInfo().Delivered.Stream + 1
		r.discard(consumer)
	case start == pubsub.Start{}, isTime && (state.LastSeq == 0 || t.After(state.LastTime)):
	default:
		r.gap(0, errUnmet)
	}
	r.life, r.next = lifeOf(info), next
	return nil
}
