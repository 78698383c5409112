package redis

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	goredis "github.com/redis/go-redis/v9"

	"github.com/mangrove-sp/mangrove/internal/await"
)

// A node is one server, or whichever is the master behind Sentinel.
type node = goredis.UniversalClient

// pickNode returns a node to stay with, and another than failed if there is one.
// A cluster client would spread a pipeline over nodes and lose its order, and
// would keep a subscription on the owner of a slot, dead or not.
func (s *session) pickNode(ctx context.Context, failed node) (node, error) {
	cluster, ok := s.client.(*goredis.ClusterClient)
	if !ok {
		return s.client, nil
	}
	var mu sync.Mutex
	var masters []node
	err := cluster.ForEachMaster(ctx, func(_ context.Context, master *goredis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		masters = append(masters, master)
		return nil
	})
	if len(masters) == 0 {
		return nil, errors.Join(errors.New("the cluster has no known master"), err)
	} else if len(masters) > 1 {
		masters = slices.DeleteFunc(masters, func(n node) bool { return n == failed })
	}
	return masters[rand.IntN(len(masters))], nil
}

// A tour visits nodes of a cluster.
type tour func(*goredis.ClusterClient, context.Context, func(context.Context, *goredis.Client) error) error

// count returns a channel's subscribers. Each node of a cluster knows only its
// own, so with an error the count is that of the nodes that have answered.
func (s *session) count(ctx context.Context, channel string, nodes tour) (int64, error) {
	var total atomic.Int64
	add := func(ctx context.Context, n node) error {
		counts, err := n.PubSubNumSub(ctx, channel).Result()
		total.Add(counts[channel])
		return err
	}
	var err error
	if cluster, ok := s.client.(*goredis.ClusterClient); ok {
		err = nodes(cluster, ctx, func(ctx context.Context, n *goredis.Client) error { return add(ctx, n) })
	} else {
		err = add(ctx, s.client)
	}
	return total.Load(), err
}

func (s *session) countPeers(ctx context.Context) (int64, error) {
	return s.count(ctx, s.peers, (*goredis.ClusterClient).ForEachShard)
}

// WaitPeers polls, because Redis has no event for a new subscription.
func (s *session) WaitPeers(ctx context.Context, n int) error {
	var count int64
	var last error
	err := await.Poll(ctx, func() bool {
		var err error
		if count, err = s.countPeers(ctx); ctx.Err() == nil {
			last = err
		}
		return count >= int64(n) || isRefusal(last)
	})
	switch {
	case count >= int64(n):
		return nil
	case err == nil:
		return fmt.Errorf("counting peers on Redis: %w", last)
	case last != nil:
		return fmt.Errorf("%w; the last attempt failed: %w", err, last)
	}
	return err
}

// hasSentinel reports whether Sentinel names the master. It leaves a deposed one
// running apart from the rest for a while, with its subscribers still connected.
func (s *session) hasSentinel() bool {
	switch client := s.client.(type) {
	case *goredis.Client:
		return client.Options().Addr == "FailoverClient"
	case *goredis.ClusterClient: // as NewFailoverClusterClient makes it
		return client.Options().ClusterSlots != nil
	}
	return false
}

// isStranded reports whether the master doesn't know the one subscriber of a
// channel. go-redis moves its pooled connections to a new master, and leaves
// subscriptions where they are.
func (s *session) isStranded(ctx context.Context, channel string) bool {
	if count, err := s.count(ctx, channel, (*goredis.ClusterClient).ForEachMaster); err != nil || count > 0 {
		return false
	}
	if _, cluster := s.client.(*goredis.ClusterClient); cluster {
		return true
	}
	// A ReplicaOnly client asks any replica. Unlike ROLE, no ACL forbids HELLO.
	switch hello := s.client.Do(ctx, "hello").Val().(type) {
	case map[any]any:
		return hello["role"] != "replica"
	case []any:
		return !slices.Contains(hello, any("replica"))
	}
	return true
}
