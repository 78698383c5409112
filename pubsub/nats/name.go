package nats

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A place is a name's entry in the bucket. Users store it, so later releases must read it.
type place struct {
	Name   string `json:"name"`
	Life   string `json:"stream"`
	Taken  uint64 `json:"taken"`
	Holder string `json:"holder"` // the session that has the name, if it still answers
}

// A name is kept in a key-value bucket beside the stream. A durable consumer would not do: it
// hands what a predecessor has left unacknowledged out late, and so out of order. Each write
// names the revision that it replaces, so of two rivals only one can move the place.
// It is safe for concurrent use.
type name struct {
	s        *session
	replicas int
	key      string
	held     atomic.Bool

	mu              sync.Mutex         // guards all below, and is held while the bucket answers
	bucket          jetstream.KeyValue // nil after a failure
	absent          doubt              // about a rival that has answered before
	rival           string
	place           place
	revision        uint64
	numbering, life string // of the stream as it is now
}

var errTaken = errors.New("is connected already")

func (s *session) openName(ctx context.Context, replicas int) (*name, error) {
	n := &name{s: s, key: base64.RawURLEncoding.EncodeToString([]byte(s.cfg.Name)), replicas: replicas}
	if err := s.persist(ctx, n.open); err != nil {
		return nil, s.explain(err)
	}
	err := s.answerAs(ctx, s.id, always)
	return n, cmp.Or(err, s.denied(s.subjectOf(s.id), nil)) // a rival would take silence for its death
}

// open finds the bucket or makes it. That is done again after any failure, since it may be gone.
func (n *name) open(ctx context.Context) (err error) {
	if n.bucket != nil {
		return nil
	}
	cfg := jetstream.KeyValueConfig{Bucket: n.s.stream + "-names", Replicas: n.replicas, MaxBytes: 16 << 20}
	bucket, err := n.s.js.KeyValue(ctx, cfg.Bucket)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		bucket, err = n.s.js.CreateKeyValue(ctx, cfg)
	}
	if err != nil {
		return fmt.Errorf("the bucket %s, for the places of names: %w", cfg.Bucket, err)
	}
	n.bucket = bucket
	return nil
}

func (n *name) isHeld() bool { return n.held.Load() }

// get returns a revision of 0 if there is no entry.
func (n *name) get(ctx context.Context) (p place, revision uint64, err error) {
	if err = n.open(ctx); err != nil {
		return p, 0, err
	}
	entry, err := n.bucket.Get(ctx, n.key)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return p, 0, nil
	} else if err != nil {
		n.bucket = nil
		return p, 0, err
	} else if err = json.Unmarshal(entry.Value(), &p); err != nil || p.Life == "" {
		return p, 0, fmt.Errorf("the key %s of the bucket %s is not a name's place", n.key, n.bucket.Bucket())
	}
	return p, entry.Revision(), nil
}

func (n *name) put(ctx context.Context, p place, revision uint64) (err error) {
	if err = n.open(ctx); err != nil {
		return err
	}
	p.Name, p.Holder = n.s.cfg.Name, n.s.id
	value, _ := json.Marshal(p) // plain fields always encode
	if revision == 0 {
		revision, err = n.bucket.Create(ctx, n.key, value)
	} else {
		revision, err = n.bucket.Update(ctx, n.key, value, revision)
	}
	if err == nil {
		n.place, n.revision = p, revision
	} else if !errors.Is(err, jetstream.ErrKeyExists) {
		n.bucket = nil
	}
	return err
}

// claim takes the name unless its holder answers. A new name gets the place that first returns.
func (n *name) claim(ctx context.Context, first func() (place, error)) (place, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	p, revision, err := n.get(ctx)
	switch {
	case err == nil && revision == 0:
		p, err = first()
	case err == nil && p.Holder != n.s.id:
		err = n.outlive(ctx, p.Holder)
	}
	if err == nil {
		err = n.put(ctx, p, revision)
	}
	if errors.Is(err, jetstream.ErrKeyExists) { // a rival has been quicker, or the entry was stale
		err = errDoubt
	}
	n.held.Store(err == nil)
	return p, err
}

// outlive returns nil if the holder is gone, or frozen.
func (n *name) outlive(ctx context.Context, holder string) error {
	asking, cancel := context.WithTimeout(ctx, n.s.firstPatience()/2)
	defer cancel()
	old := n.s.conn.LastError()
	_, err := n.s.conn.RequestWithContext(asking, n.s.subjectOf(holder), nil)
	silent := errors.Is(err, natsgo.ErrNoResponders) || isSilence(err) && n.s.conn.IsConnected() // our own outage says nothing of the holder
	switch gone := n.absent.settled(n.s, silent); {
	case err == nil:
		n.rival = holder
		return fmt.Errorf("a subscriber named %q %w", n.s.cfg.Name, errTaken)
	case !silent:
		return err
	case holder == n.rival && !gone: // after a server's restart it may be a moment behind us
		return errDoubt
	}
	return cmp.Or(n.s.denied(n.s.subjectOf(holder), old), ctx.Err())
}

func (n *name) commit(ctx context.Context, numbering string, taken uint64) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.isHeld() || taken == 0 || numbering != n.numbering || n.life == n.place.Life && taken <= n.place.Taken {
		return nil
	}
	return n.move(ctx, place{Life: n.life, Taken: taken})
}

// move writes the place, or finds that the name is no longer ours.
func (n *name) move(ctx context.Context, to place) error {
	err := n.put(ctx, to, n.revision)
	if !errors.Is(err, jetstream.ErrKeyExists) {
		return err
	}
	// Either a write of ours has arrived whose answer was lost, or a successor's.
	p, revision, err := n.get(ctx)
	if err != nil {
		return err
	} else if p.Holder == n.s.id || revision == 0 {
		return n.put(ctx, to, revision)
	}
	n.held.Store(false)
	return errDoubt
}

// follow says which numbering commits are now for, and how far it has come. It moves the place
// back if the stream has gone back, and makes sure that the name has not been taken meanwhile.
func (n *name) follow(ctx context.Context, numbering, life string, at uint64) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.numbering, n.life = numbering, life; n.place.Life == life {
		n.place.Taken = min(n.place.Taken, at)
	}
	return n.move(ctx, n.place)
}
