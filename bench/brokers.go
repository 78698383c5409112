//go:build brokers

// The brokers' client libraries are linked only into the processes that use
// them. Their tables would slow every other process's garbage collector.

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	goredis "github.com/redis/go-redis/v9"

	"github.com/mangrove-sp/mangrove/batch"
	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/pubsub"
	_ "github.com/mangrove-sp/mangrove/pubsub/nats"
	_ "github.com/mangrove-sp/mangrove/pubsub/redis"
)

func init() {
	libs["nats"], libs["go-redis"] = openNATS, openRedis
	libs["jetstream"], libs["engine"] = openJetStream, openEngine
	solos["go-redis"], solos["claps"] = bothEnds, claps
}

func openNATS(j *job, sending bool) (end, error) {
	conn, err := nats.Connect(j.URL, nats.WriteBufferSize(256<<10))
	if err == nil && j.Kind == "calls" {
		return callOverNATS(conn, sending)
	} else if err != nil || sending {
		return end{send: conn.Publish, flush: conn.Flush}, err
	}
	checkers, done := make(chan *checker), make(chan error, 1)
	var c *checker
	s, err := conn.Subscribe(strings.Replace(patterns(j)[0], "*", ">", 1), func(m *nats.Msg) {
		if c == nil {
			c = <-checkers
		}
		if err := c.check(m.Data); err != nil && len(done) == 0 {
			done <- err
		}
	})
	if err != nil {
		return end{}, err
	}
	return end{receive: func(c *checker) error {
		checkers <- c
		return <-done
	}}, errors.Join(s.SetPendingLimits(-1, -1), conn.Flush())
}

func callOverNATS(conn *nats.Conn, serving bool) (end, error) {
	const subject = "echo"
	if serving {
		_, err := conn.Subscribe(subject, func(m *nats.Msg) { _ = m.Respond(m.Data) }) // a caller misses its reply
		return end{}, err
	}
	return end{newCaller: func() (caller, error) {
		return func(payload []byte) ([]byte, error) {
			m, err := conn.RequestWithContext(ctx, subject, payload)
			if err != nil {
				return nil, err
			}
			return m.Data, nil
		}, nil
	}}, nil
}

const streamName = "feed"

// openEngine starts each run with no stream or, for API "existing", with one that has the defaults.
func openEngine(j *job, sending bool) (end, error) {
	if !sending {
		conn, err := nats.Connect(j.URL)
		if err != nil {
			return end{}, err
		}
		js, err := jetstream.New(conn)
		if err != nil {
			return end{}, err
		}
		if _ = js.DeleteStream(ctx, streamName); j.API == "existing" { // the first run has none
			if _, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: streamName, Subjects: []string{streamName + ".>"}}); err != nil {
				return end{}, err
			}
		}
	}
	j.URL, j.API = j.URL+"/"+streamName, "Messages"
	return openOurs(j, sending)
}

// openJetStream publishes without waiting, with up to Queue messages unconfirmed, into a
// stream in files. An ordered consumer, which sends no acknowledgements, reads it. API "ids" gives
// each message the id that makes a retry safe.
func openJetStream(j *job, sending bool) (end, error) {
	const name = streamName
	conn, err := nats.Connect(j.URL, nats.WriteBufferSize(256<<10))
	if err != nil {
		return end{}, err
	}
	js, err := jetstream.New(conn, jetstream.WithPublishAsyncMaxPending(j.Queue))
	if sent := 0; err != nil || sending {
		return end{send: func(topic string, payload []byte) error {
			options := []jetstream.PublishOpt{jetstream.WithStallWait(time.Minute)}
			if sent++; j.API == "ids" {
				options = append(options, jetstream.WithMsgID(strconv.Itoa(sent)))
			}
			_, err := js.PublishAsync(name+"."+topic, bytes.Clone(payload), options...)
			return err
		}, flush: func() error {
			<-js.PublishAsyncComplete()
			return nil
		}}, err
	}
	_ = js.DeleteStream(ctx, name) // the first run has none
	if _, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{name + ".>"}}); err != nil {
		return end{}, err
	}
	consumer, err := js.OrderedConsumer(ctx, name, jetstream.OrderedConsumerConfig{})
	if err != nil {
		return end{}, err
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(j.Queue))
	return end{recv: func() ([]byte, error) {
		m, err := messages.Next()
		if err != nil {
			return nil, err
		}
		return m.Data(), nil
	}}, err
}

// openRedis uses go-redis by hand, with pipelines of Batch messages.
func openRedis(j *job, sending bool) (end, error) {
	client := goredis.NewClient(&goredis.Options{Addr: strings.TrimPrefix(j.URL, "redis://"), Protocol: 2})
	if !sending {
		subscribe := client.Subscribe
		if j.Topics > 0 {
			subscribe = client.PSubscribe
		}
		s := subscribe(ctx, patterns(j)[0])
		_, err := s.Receive(ctx)
		return end{recv: func() ([]byte, error) {
			m, err := s.ReceiveMessage(ctx)
			if err != nil {
				return nil, err
			}
			return []byte(m.Payload), nil
		}}, err
	}
	pipe := client.Pipeline()
	flush := func() error {
		_, err := pipe.Exec(ctx)
		return err
	}
	return end{flush: flush, send: func(topic string, payload []byte) error {
		if j.Batch <= 1 {
			return client.Publish(ctx, topic, payload).Err()
		}
		if pipe.Publish(ctx, topic, string(payload)); pipe.Len() < j.Batch {
			return nil
		}
		return flush()
	}}, client.Ping(ctx).Err()
}

// claps publishes claps on random articles, sums them in batches of Batch, adds
// the sums to a Redis hash, and checks every total.
func claps(j *job) (result, error) {
	const articles, hash = 10_000, "claps"
	store := goredis.NewClient(&goredis.Options{Addr: strings.TrimPrefix(j.URL, "redis://")})
	pub, pubErr := pubsub.NewPublisher(ctx, "tcp://127.0.0.1:0")
	if err := errors.Join(pubErr, store.Del(ctx, hash).Err()); err != nil {
		return nil, err
	}
	sub, err := pubsub.Config{UntilClose: true}.NewSubscriber(ctx, pub.Addr())
	if err = errors.Join(err, pub.WaitSubscribers(ctx, 1)); err != nil {
		return nil, err
	}

	start, want := time.Now(), make([]int, articles)
	published := command.Background(func() (err error) {
		var id []byte
		for i := 0; i < j.Count && err == nil; i++ {
			article := rand.IntN(articles)
			want[article]++
			id = strconv.AppendInt(id[:0], int64(article), 10)
			err = pub.Publish(ctx, "clap", id)
		}
		return errors.Join(err, pub.Close())
	})
	sums := batch.New(ctx, batch.Config{Size: j.Batch, Wait: time.Second, Workers: j.Queue}, func(ctx context.Context, claps []int32) error {
		counts := map[int32]int64{}
		for _, article := range claps {
			counts[article]++
		}
		pipe := store.Pipeline()
		for article, n := range counts {
			pipe.HIncrBy(ctx, hash, strconv.Itoa(int(article)), n)
		}
		_, err := pipe.Exec(ctx)
		return err
	})
	err = sub.Scan(ctx, func(_, id []byte) error {
		article, err := strconv.ParseInt(string(id), 10, 32)
		if err != nil {
			return err
		}
		return sums.Add(ctx, int32(article))
	})
	if err = errors.Join(err, sums.Close(), <-published); err != nil {
		return nil, err
	}
	r := result{"rate": float64(j.Count) / time.Since(start).Seconds()}

	totals, err := store.HGetAll(ctx, hash).Result()
	for article, n := range want {
		if got := totals[strconv.Itoa(article)]; err == nil && got != strconv.Itoa(n) && (n > 0 || got != "") {
			err = fmt.Errorf("article %d has %q claps instead of %d", article, got, n)
		}
	}
	return r, err
}
