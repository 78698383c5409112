package main

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/mangrove-sp/mangrove/pair"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// ctx can be cancelled, as a real program's can: that costs a little more.
var ctx, _ = context.WithCancel(context.Background())

// batchSize is for PublishBatch and RecvBatch.
const batchSize = 128

// config is the default, but for the certificate and a silent log.
func (j *job) config() (pubsub.Config, error) {
	tls, err := j.tls()
	cfg := pubsub.Config{TLS: tls, Logger: slog.New(slog.DiscardHandler)}
	cfg.PlainSP, cfg.ManualAck, cfg.FilterAtSource = j.Plain, j.ManualAck, j.AtSource
	if cfg.Retain = j.Retain; j.Stored {
		cfg.Store = j.store()
	}
	return cfg, err
}

func openOurs(j *job, sending bool) (end, error) {
	cfg, err := j.config()
	switch {
	case err != nil:
		return end{}, err
	case j.Kind == "jobs":
		return openPipeline(j, cfg.Link, sending)
	case j.Kind == "calls":
		return openReqRep(j, cfg.Link, sending)
	case j.Kind != "pubsub":
		return openPair(j, pair.Config{Link: cfg.Link}, sending)
	case !sending:
		return openSubscriber(j, cfg)
	}
	if j.Replay {
		pub, err := filled(j, cfg)
		if err != nil {
			return end{}, err
		}
		return end{replays: true}, pub.Listen(ctx, j.URL)
	}
	pub, err := cfg.NewPublisher(ctx, j.URL)
	if err != nil {
		return end{}, err
	}
	e := end{
		send:  func(topic string, payload []byte) error { return pub.Publish(ctx, topic, payload) },
		flush: func() error { return pub.Flush(ctx) },
	}
	if j.Batch > 0 {
		e.batch = func(batch []pubsub.Message) error { return pub.PublishBatch(ctx, batch) }
	}
	return e, pub.WaitSubscribers(ctx, j.Subscribers+j.Bystanders)
}

// patterns are worked out once for all of a process's subscribers.
var known []string

func patterns(j *job) []string {
	if known == nil || j.Selective {
		known = j.patterns(opened)
	}
	return known
}

var opened int // subscribers of this process

func openSubscriber(j *job, cfg pubsub.Config) (end, error) {
	if first, _ := j.stretch(opened); j.Replay {
		cfg.Start = pubsub.AtSeq(uint64(first + 1))
	}
	for i := 0; opened == 0 && i < j.Bystanders; i++ {
		if _, err := cfg.NewSubscriber(ctx, j.URL, fmt.Sprint("md.eq.none.", i)); err != nil {
			return end{}, err
		}
	}
	sub, err := cfg.NewSubscriber(ctx, j.URL, patterns(j)...)
	opened++
	return end{receive: func(c *checker) error {
		switch j.API {
		case "Scan":
			return sub.Scan(ctx, func(_, payload []byte) error { return c.check(payload) })
		case "RecvBatch":
			for batch := make([]pubsub.Message, batchSize); ; {
				n, err := sub.RecvBatch(ctx, batch)
				for i := 0; i < n && err == nil; i++ {
					err = c.check(batch[i].Payload)
				}
				if err != nil {
					return err
				}
			}
		case "Messages":
			for m, err := range sub.Messages(ctx) {
				if err == nil {
					err = c.check(m.Payload)
				}
				if j.ManualAck {
					sub.Ack(m)
				}
				if err != nil {
					return err
				}
			}
		}
		for {
			m, err := sub.Recv(ctx)
			if err == nil {
				err = c.check(m.Payload)
			}
			if err != nil {
				return err
			}
		}
	}}, err
}

func openPair(j *job, cfg pair.Config, sending bool) (end, error) {
	open := cfg.Dial
	if sending {
		open = cfg.Listen
	}
	sock, err := open(ctx, j.URL)
	if err != nil {
		return end{}, err
	}
	e := end{
		send:  func(_ string, payload []byte) error { return sock.Send(ctx, payload) },
		flush: func() error { return sock.Flush(ctx) },
		recv:  func() ([]byte, error) { return sock.Recv(ctx) },
	}
	switch j.API {
	case "Scan":
		e.receive = func(c *checker) error { return sock.Scan(ctx, c.check) }
	case "Messages":
		e.receive = func(c *checker) error {
			for payload, err := range sock.Messages(ctx) {
				if err == nil {
					err = c.check(payload)
				}
				if err != nil {
					return err
				}
			}
			return nil
		}
	}
	if sending {
		err = sock.WaitPeer(ctx)
	}
	return e, err
}
