package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
)

// A row is one kind of work, done by several contenders in turn.
type row struct {
	name       string // for -rows
	title      string
	metrics    []string // the first is the main one
	bytes      int      // if set, rates are shown as bytes of this many a message
	contenders []contender
	targets    []target
}

// A contender is one way to do a row's work.
type contender struct {
	name     string
	job      job
	tunings  [][2]int // values of Queue and Batch, of which the fastest is used
	most     int      // messages in a run, where memory limits it
	solo     bool
	pipeline func(context.Context, *lab, job) (result, error)
}

// A target bounds a metric of ours, as a multiple of a peer's or, with no
// peer, absolutely. For rates the bound is a least, otherwise a most.
type target struct {
	ours, peer, metric string
	bound              float64
}

func atLeast(ours string, factor float64, peer string) target {
	return target{ours, peer, "rate", factor}
}

func work(kind, scheme string, size, subscribers int) job {
	return job{Kind: kind, URL: scheme, Size: size, Subscribers: subscribers}
}

func feed(scheme string, subscribers int) job {
	j := work("pubsub", scheme, 64, subscribers)
	j.Topics = feedTopics
	return j
}

func (j job) by(lib, name string, change func(*job)) contender {
	if j.Lib = lib; change != nil {
		change(&j)
	}
	return contender{name: name, job: j}
}

func (j job) ours(apis ...string) (all []contender) {
	for _, api := range apis {
		all = append(all, j.by("ours", api, func(j *job) { j.API = api }))
	}
	return all
}

func (j job) batched(apis ...string) (all []contender) {
	for _, api := range apis {
		all = append(all, j.by("ours", "PublishBatch to "+api, func(j *job) { j.API, j.Batch = api, batchSize }))
	}
	return all
}

// peers returns the named peers with their best lossless settings.
func (j job) peers(names ...string) (all []contender) {
	messages := func(bytes int) int { return max(bytes/max(j.Size, 64)/j.Subscribers, 4) }
	for _, name := range names {
		c := j.by(cmp.Or(map[string]string{"libzmq": "zmq", "Zenoh": "zenoh", "bare TCP": "tcp", "NATS": "nats", "Redis": "go-redis"}[name], name), name, nil)
		switch name {
		case "libzmq":
			for _, queue := range []int{256 << 10, 1 << 20, 4 << 20} {
				for _, batch := range []int{0, 64 << 10, 256 << 10} {
					c.tunings = append(c.tunings, [2]int{messages(queue * j.Subscribers), batch})
				}
			}
		case "Zenoh":
			c.tunings = [][2]int{{2}, {8}, {16}}
		case "nng":
			c.tunings = [][2]int{{min(messages(1<<20), 8192)}, {16}}
		case "mangos", "installed":
			if c.most = messages(1<<30) / 2; j.Kind != "pubsub" {
				c.tunings = [][2]int{{128}, {min(messages(4<<20), 8192)}}
			}
		case "NATS":
			c.job.URL, c.most = "nats", messages(512<<20)
		case "Redis":
			c.job.URL, c.most = "redis", messages(256<<20)
			c.tunings = [][2]int{{0, messages(16 << 10)}, {0, messages(64 << 10)}, {0, messages(256 << 10)}}
		}
		all = append(all, c)
	}
	return all
}

func rate(name, title string, ours, peers []contender, targets ...target) row {
	return row{name: name, title: title, metrics: []string{"rate"}, contenders: slices.Concat(ours, peers), targets: targets}
}

var field = []string{"libzmq", "Zenoh", "nng", "NATS", "Redis", "mangos", "bare TCP"}

func allRows() []row {
	return slices.Concat(feedRows(), selectiveRows(), sizeRows(), transportRows(), restRows(), trackingRows(), storeRows(), delayRows(), taskRows(), engineRows(), commandRows(), untunedRows())
}

// pinned keeps a process's threads together, which matters where the cores share no cache.
func pinned(all []contender) []contender {
	for i := range all {
		all[i].name, all[i].job.Pinned = all[i].name+", pinned", true
	}
	return all
}

func feedRows() []row {
	j, fan := feed("tcp", 1), feed("tcp", 64)
	messages := j.ours("Messages")[0].job
	mixed := func(api string) contender {
		return j.ours(api)[0].job.by("ours", api+", mixed patterns", func(j *job) { j.Patterns = 1000 })
	}
	rows := []row{
		rate("feed", "The feed", slices.Concat(j.batched("Scan", "RecvBatch"), j.ours("Scan", "Messages", "Recv")), append(pinned(j.peers("libzmq")), j.peers(field[:len(field)-1]...)...),
			atLeast("PublishBatch to Scan", 7, "libzmq"), atLeast("Scan", 5, "libzmq"), atLeast("Messages", 3, "libzmq"),
			atLeast("PublishBatch to Scan", 0, "libzmq, pinned"), atLeast("Scan", 0, "libzmq, pinned"), atLeast("Messages", 0, "libzmq, pinned")),
		rate("pinned", "The feed with each process on a core of its own", pinned(slices.Concat(j.batched("Scan"), j.ours("Scan", "Messages"))), pinned(j.peers("Zenoh", "libzmq"))),
		rate("patterns", "The feed under a mix of exact and prefix patterns, beside one prefix", []contender{mixed("Scan"), mixed("Messages")}, append(j.ours("Scan", "Messages"), j.peers("libzmq")...),
			atLeast("Scan, mixed patterns", 0.85*5, "libzmq"), atLeast("Messages, mixed patterns", 0.85*3, "libzmq"),
			atLeast("Scan, mixed patterns", 0.85, "Scan"), atLeast("Messages, mixed patterns", 0.85, "Messages")),
		rate("scale", "The feed with more of everything, through Messages", []contender{
			messages.by("ours", "10,000 patterns", func(j *job) { j.Patterns = 10_000 }),
			messages.by("ours", "100,000 topics", func(j *job) { j.Topics = 100_000 }),
			messages.by("ours", "8 goroutines", func(j *job) { j.Publishers = 8 }),
		}, []contender{messages.by("ours", "plain", nil)},
			atLeast("10,000 patterns", 0.5, "plain"), atLeast("100,000 topics", 0.5, "plain"), atLeast("8 goroutines", 0.5, "plain")),
		rate("fanout", "The feed to 64 subscribers (deliveries)", fan.ours("Scan", "Messages"), fan.peers("libzmq", "NATS", "Redis", "mangos"),
			atLeast("Scan", 5, "libzmq"), atLeast("Messages", 5, "libzmq")),
	}
	for _, subscribers := range []int{1000, 5000} {
		factor := map[int]float64{5000: 3}[subscribers]
		j := feed("tcp", subscribers)
		j.Count = 10_000_000 / subscribers // enough for each that the start doesn't dominate
		zmq := j.peers("libzmq")
		zmq[0].tunings = [][2]int{{1000, 0}, {1000, 64 << 10}}
		rows = append(rows, rate(fmt.Sprint("fanout", subscribers), fmt.Sprintf("The feed to %d subscribers (deliveries)", subscribers), j.ours("Scan", "Messages"), zmq,
			atLeast("Scan", factor, "libzmq"), atLeast("Messages", factor, "libzmq")))
	}
	return rows
}

func sizeRows() []row {
	small, pair, kib := work("pubsub", "tcp", 64, 1), work("pair", "tcp", 64, 1), work("pubsub", "tcp", 1024, 1)
	smallTargets := []target{atLeast("Messages", 3, "libzmq"), atLeast("Recv", 2, "libzmq"), atLeast("Scan", 4, "libzmq")}
	large := func(name, title string, size int) row {
		j := work("pubsub", "tcp", size, 1)
		r := rate(name, title, j.ours("Scan", "Messages"), j.peers(field...),
			atLeast("Scan", 1, "libzmq"), atLeast("Scan", 0.9, "bare TCP"), atLeast("Messages", 0.75, "libzmq"), atLeast("Messages", 1, "mangos"))
		r.bytes = size
		return r
	}
	return []row{
		rate("64B", "64 B on one topic", small.ours("Scan", "Messages", "Recv"), small.peers("libzmq", "Zenoh", "bare TCP"), smallTargets...),
		rate("pair", "Pair, 64 B", pair.ours("Scan", "Messages", "Recv"), pair.peers("libzmq", "nng", "mangos"), smallTargets...),
		rate("1KiB", "1 KiB", kib.ours("Scan", "Messages"), kib.peers(field...), atLeast("Messages", 2, "libzmq"), atLeast("Scan", 3.5, "libzmq")),
		large("64KiB", "64 KiB", 64<<10), large("1MiB", "1 MiB", 1<<20),
	}
}

func transportRows() []row {
	ipc, tls, ws, pipeline := feed("ipc", 1), feed("tls+tcp", 1), feed("ws", 1), work("jobs", "tcp", 64, 1)
	overTCP := func(c contender) []contender {
		return []contender{c, c.job.by("ours", c.name+", tcp", func(j *job) { j.URL = "tcp" })}
	}
	crowded := row{name: "ipc-crowded", title: "Shared memory where cores are short, beside the unix socket; the feed through Scan", metrics: []string{"rate"}}
	for _, c := range []contender{
		ipc.by("ours", "GOMAXPROCS=1", func(j *job) { j.Procs = 1 }),
		ipc.by("ours", "8 subscribing processes", func(j *job) { j.Subscribers, j.Processes = 8, 8 }),
		ipc.by("ours", "64 subscribers", func(j *job) { j.Subscribers = 64 }),
	} {
		c.job.API = "Scan"
		crowded.contenders = append(crowded.contenders, c, c.job.by("ours", c.name+", socket", func(j *job) { j.NoSharing = true }))
		crowded.targets = append(crowded.targets, atLeast(c.name, 1, c.name+", socket"))
	}
	return []row{
		rate("ipc", "The feed on ipc, through shared memory", slices.Concat(overTCP(ipc.batched("Scan")[0]), ipc.ours("Scan", "Messages")), ipc.peers("libzmq", "nng", "mangos"),
			atLeast("PublishBatch to Scan", 2, "PublishBatch to Scan, tcp"), atLeast("Messages", 2, "libzmq")),
		rate("ipc-1KiB", "1 KiB on ipc", overTCP(work("pubsub", "ipc", 1024, 1).ours("Scan")[0]), nil, atLeast("Scan", 4, "Scan, tcp")),
		crowded,
		rate("tls", "The feed over TLS", tls.ours("Messages"), tls.peers("mangos"), atLeast("Messages", 10, "mangos")),
		rate("ws", "The feed over WebSocket", ws.ours("Messages"), ws.peers("mangos"), atLeast("Messages", 1, "mangos")),
		rate("install", "Stock push/pull after Install, 64 B", pipeline.peers("installed"), pipeline.peers("mangos"), atLeast("installed", 4, "mangos")),
	}
}

func restRows() []row {
	fixed := func(name string, count int) contender {
		return feed("tcp", 1).by("ours", name, func(j *job) { j.API, j.Count = "Messages", count })
	}
	idle := work("pubsub", "tcp", 0, 2000).by("idle", "2,000 idle peers", func(j *job) { j.Count, j.Interval = 1, 5*time.Second })
	sharing := idle.job.by("idle", "32 idle peers on ipc", func(j *job) { j.URL, j.Subscribers = "ipc", 32 })
	return []row{
		{
			name: "memory", title: "Memory in a burst of the feed: the larger process, and both processes' allocations a message", metrics: []string{"MiB", "allocs"},
			contenders: []contender{fixed("5 M messages", 5e6), fixed("50 M messages", 50e6)},
			targets:    []target{{"50 M messages", "", "allocs", 0.01}, {"50 M messages", "", "MiB", 64}, {"50 M messages", "5 M messages", "MiB", 1.25}},
		},
		{
			name: "idle", title: "An idle publisher", metrics: []string{"KiB/peer", "cpu%"}, contenders: alone(idle, sharing),
			targets: []target{{idle.name, "", "KiB/peer", 32}, {idle.name, "", "cpu%", 2}},
		},
	}
}

func trackingRows() []row {
	price := row{name: "tracking", title: "The price of tracking, beside PlainSP", metrics: []string{"rate"}}
	for _, c := range []struct {
		api, size string
		bytes     int
	}{{"Scan", "the feed", 0}, {"Messages", "the feed", 0}, {"Scan", "1 KiB", 1 << 10}, {"Scan", "64 KiB", 64 << 10}, {"Scan", "1 MiB", 1 << 20}} {
		j, name := work("pubsub", "tcp", c.bytes, 1).ours(c.api)[0].job, c.api+", "+c.size
		if c.bytes == 0 {
			j = feed("tcp", 1).ours(c.api)[0].job
		}
		price.contenders = append(price.contenders, j.by("ours", name, nil), j.by("ours", name+", plain", func(j *job) { j.Plain = true }))
		price.targets = append(price.targets, atLeast(name, 0.95, name+", plain"))
		if c.api == "Messages" {
			price.contenders = append(price.contenders, j.by("ours", name+", ManualAck", func(j *job) { j.ManualAck = true }))
			price.targets = append(price.targets, atLeast(name+", ManualAck", 0.8, name))
		}
	}

	j := work("pubsub", "tcp", 1024, 1)
	j.RoundTrip, j.Count = 40*time.Millisecond, 300_000
	long := rate("far", "A link with a 40 ms round trip, 1 KiB", j.ours("Messages"), j.peers("bare TCP"), atLeast("Messages", 0.8, "bare TCP"))
	long.bytes = j.Size
	for i := range long.contenders {
		long.contenders[i].pipeline = overLongLink
	}
	return []row{price, long}
}

func delayRows() []row {
	rtt, lone, paced := work("rtt", "tcp", 64, 1), work("pubsub", "tcp", 64, 1), work("pubsub", "tcp", 64, 1)
	rtt.Count = 10_000
	lone.Count, lone.Interval = 500, 2137*time.Microsecond // out of step with any timer
	paced.Count, paced.Interval = 100_000, 10*time.Microsecond
	reqRep, viaRedis := rtt, lone
	reqRep.Kind, reqRep.Callers, viaRedis.URL = "calls", 1, "redis"
	delays := func(name, title string, ours, peers []contender, factor float64) row {
		r := row{name: name, title: title, metrics: []string{"p50", "p99"}, contenders: slices.Concat(ours, peers)}
		for i := range r.contenders {
			if c := &r.contenders[i]; c.tunings != nil {
				c.job.Queue, c.tunings = 128, nil // queues play no part here
			}
		}
		if factor > 0 {
			r.targets = []target{{ours[0].name, "mangos", "p50", factor}, {ours[0].name, "mangos", "p99", 1}}
		}
		return r
	}
	pacedRow := delays("paced", "Paced at 100,000 a second: one-way delay, and both processes' CPU", paced.ours("Messages"), paced.peers("mangos", "NATS"), 0)
	pacedRow.metrics = append(pacedRow.metrics, "cpu%")
	pacedRow.contenders = slices.Insert(pacedRow.contenders, 1, paced.by("ours", "Messages, ipc", func(j *job) { j.API, j.URL = "Messages", "ipc" }))
	trip := delays("rtt", "Round trip of a pair, and both processes' CPU", rtt.ours("Recv"), rtt.peers("libzmq", "nng", "mangos", "bare TCP"), 0.5)
	trip.contenders = slices.Insert(trip.contenders, 0, rtt.by("ours", "Recv, ipc", func(j *job) { j.URL, j.Count = "ipc", 100_000 }))
	trip.metrics, trip.targets = append(trip.metrics, "cpu%"), append(trip.targets, target{"Recv, ipc", "Recv", "p50", 0.2})
	return []row{
		trip,
		delays("lone", "One-way delay of a lone message", lone.ours("Recv"), lone.peers("mangos", "NATS"), 1),
		delays("reqrep", "Stock req/rep round trip after Install", reqRep.peers("installed"), reqRep.peers("mangos"), 1),
		delays("redis-lone", "A lone message through Redis", viaRedis.ours("Recv"), lone.peers("Redis"), 0),
		pacedRow,
	}
}

func alone(all ...contender) []contender {
	for i := range all {
		all[i].solo = true
	}
	return all
}

func engineRows() (rows []row) {
	for _, subscribers := range []int{1, 8} {
		j := feed("mem", subscribers)
		channel := j.by("channel", "Go channels", nil)
		channel.tunings = [][2]int{{128}, {1024}, {16384}}
		rows = append(rows, rate(fmt.Sprint("mem", subscribers), fmt.Sprintf("The feed on mem:// to %d (deliveries)", subscribers),
			alone(j.ours("Scan", "Messages")...), alone(channel), atLeast("Messages", 2, "Go channels")))
	}
	viaRedis := feed("redis", 1)
	rows = append(rows, rate("redis", "The Redis engine beside go-redis pipelined by hand, on the feed", viaRedis.ours("Messages"), viaRedis.peers("Redis"), atLeast("Messages", 0.95, "Redis")))

	rows = append(rows, jetStreamRow("jetstream", "the feed", feed("nats", 1)), jetStreamRow("jetstream-16KiB", "16 KiB", work("pubsub", "nats", 16<<10, 1)))

	for _, count := range []int{100, 1000, 100_000} {
		j := work("pubsub", "redis", 64, 1)
		j.Count, j.API = count, "Messages"
		on := func(name, scheme string) contender { return j.by("ours", name, func(j *job) { j.URL = scheme }) }
		rows = append(rows, row{
			name: fmt.Sprint("engines", count), title: fmt.Sprintf("%d messages in one process: published and flushed, and also received", count),
			metrics: []string{"sent", "rate"},
			contenders: alone(on("mem://", "mem"), on("tcp://", "tcp"), on("redis://", "redis"),
				j.by("go-redis", "go-redis, pipelined", func(j *job) { j.Batch = 1000 }), j.by("go-redis", "go-redis, one by one", nil)),
		})
	}

	clap := func(name string, count, size int) contender {
		return viaRedis.by("claps", name, func(j *job) { j.Count, j.Batch, j.Queue = count, size, 1 })
	}
	local := work("", "mem", 0, 1)
	tenMillion := func(lib, name string, keys int) contender {
		return local.by(lib, name, func(j *job) { j.Count, j.Topics = 10e6, keys })
	}
	const unbatched = "no batching (a sample of 20,000)"
	return append(rows,
		rate("claps", "2,000,000 claps on 10,000 articles, summed into Redis",
			alone(clap("batches of 50,000", 2e6, 50_000), clap("batches of 1,000,000", 2e6, 1e6)), alone(clap(unbatched, 20_000, 1)),
			atLeast("batches of 50,000", 90, unbatched), atLeast("batches of 1,000,000", 90, unbatched)),
		row{
			name: "pool", title: "Ten million items, beside a goroutine for each of 100,000 slow ones", metrics: []string{"MiB", "rate"},
			contenders: alone(tenMillion("pool", "workers", 0), tenMillion("pool", "workers, keyed", 1000), tenMillion("batcher", "batch", 0),
				local.by("goroutines", "goroutines", func(j *job) { j.Count, j.Interval = 100_000, time.Second })),
			targets: []target{{"workers", "", "MiB", 32}},
		})
}

func jetStreamRow(name, title string, j job) row {
	byHand := []contender{j.by("jetstream", "nats.go", nil), j.by("jetstream", "nats.go with ids", func(j *job) { j.API = "ids" })}
	for i := range byHand {
		byHand[i].tunings = [][2]int{{256}, {1024}, {4096}}
	}
	const existing = "Messages, without batches"
	return rate(name, "The JetStream engine beside nats.go tuned by hand, on "+title,
		[]contender{j.by("engine", "Messages", nil), j.by("engine", existing, func(j *job) { j.API = "existing" })}, byHand,
		atLeast("Messages", 0.95, "nats.go"), atLeast("Messages", 0.95, "nats.go with ids"), atLeast(existing, 0.95, "nats.go with ids"))
}

func commandRows() []row {
	small, large := feed("tcp", 1), work("pair", "tcp", 64<<10, 1)
	piped := func(j job, program, name, api string, relays int, run func(context.Context, *lab, job) (result, error)) contender {
		c := j.by(program, name, func(j *job) { j.API, j.Queue = api, relays })
		c.pipeline, c.most = run, (1<<30)/j.Size/2
		return c
	}
	var ours []contender
	for _, format := range []string{"text", "payload", "json", "hex"} {
		ours = append(ours, piped(small, "pubsubdemo", "client, "+format, format, 0, lines))
	}
	ours = append(ours, piped(small, "pubsubdemo", "forward", "text", 1, lines), piped(small, "pubsubdemo", "top", "", 0, top))
	file := rate("stream", "A file through pairdemo --stream", []contender{piped(large, "pairdemo", "pairdemo", "", 0, stream)},
		[]contender{piped(large, "pairdemo", "bare TCP", "tcp", 0, stream)}, atLeast("pairdemo", 0.7, "bare TCP"))
	file.bytes = large.Size
	return []row{
		rate("commands", "The feed as lines from pubsubdemo server, beside libzmq as a library", ours, small.peers("libzmq"),
			atLeast("client, text", 1, "libzmq"), atLeast("forward", 1, "libzmq")),
		file,
	}
}

// untunedRows have no targets. They are there to show cliffs.
func untunedRows() (rows []row) {
	for _, size := range []int{0, 300, 10 << 10} {
		j := work("pubsub", "tcp", size, 1)
		rows = append(rows, rate(fmt.Sprint("size", size), fmt.Sprintf("%d B", size), j.ours("Scan", "Messages"), j.peers("libzmq")))
	}
	plain := feed("tcp", 1).ours("Messages")[0].job
	rows = append(rows, rate("awkward", "Awkward work through Messages, beside the feed", []contender{
		plain.by("ours", "mixed sizes, 8 B to 16 KiB", func(j *job) { j.Mixed, j.Size = true, 16<<10 }),
		plain.by("ours", "a 200-byte topic", func(j *job) { j.Topics, j.TopicLen = 0, 200 }),
		plain.by("ours", "a filter that passes 1 in 128", func(j *job) { j.OneIn = 128 }),
		plain.by("ours", "a 1 GiB live heap", func(j *job) { j.Ballast, j.Count = 1<<30, 40e6 }),
		plain.by("ours", "GOMAXPROCS=1", func(j *job) { j.Procs = 1 }),
	}, []contender{plain.by("ours", "plain", nil)}))
	return rows
}
