package main

import "slices"

func selectiveRows() []row {
	shared := func(subscribers int) job {
		j := feed("tcp", subscribers)
		j.Selective, j.AtSource, j.API = true, true, "Messages"
		return j
	}
	const local = "Messages, filtering for themselves"
	locally := func(j job) contender { return j.by("ours", local, func(j *job) { j.AtSource = false }) }
	j, few := shared(64), shared(8)
	few.Bandwidth = "100mbit"
	narrow := rate("narrow", "8 subscribers that each want an 8th, on one link of 100 Mbit/s", append(few.ours("Messages"), locally(few)), few.peers("libzmq"),
		atLeast("Messages", 0, "libzmq"), atLeast("Messages", 0, local))
	for i := range narrow.contenders {
		c := &narrow.contenders[i]
		if c.pipeline, c.job.Count = overLongLink, 25_000; c.name == local {
			c.job.Count /= 8
		} else if c.tunings != nil {
			c.job.Queue, c.job.Batch, c.tunings = 10_000, 64<<10, nil // the link is what limits it
		}
	}
	plain := feed("tcp", 1).ours("Messages")[0].job
	wild := func(name string, patterns int, atSource bool) contender {
		return plain.by("ours", name, func(j *job) { j.Wild, j.Patterns, j.AtSource = true, patterns, atSource })
	}
	return []row{
		rate("selective", "64 subscribers that each want a 64th of the feed, with FilterAtSource", append(j.ours("Scan", "Messages"), locally(j)),
			slices.Concat(j.peers("libzmq"), pinned(j.peers("libzmq"))),
			atLeast("Scan", 2, "libzmq"), atLeast("Messages", 2, "libzmq"), atLeast("Messages", 0, "libzmq, pinned"), atLeast(local, 0, "libzmq")),
		rate("bystanders", "The same through Messages, with other numbers of subscribers", []contender{
			j.by("ours", "64, and 1,000 that want nothing", func(j *job) { j.Bystanders, j.Count = 1000, 50_000 }),
			shared(1).by("ours", "1", nil), shared(8).by("ours", "8", nil), shared(512).by("ours", "512", nil),
		}, slices.Concat([]contender{j.by("ours", "64", nil)}, named("512, libzmq", shared(512).peers("libzmq"))),
			atLeast("64, and 1,000 that want nothing", 0, "64"), atLeast("512", 0, "512, libzmq")),
		narrow,
		rate("wild", "The feed under patterns such as md.*.*.SAP, through Messages", []contender{
			wild("2,048 patterns", 0, false), wild("10,000 patterns", 10_000, false), wild("2,048 patterns, at the source", 0, true),
		}, []contender{plain.by("ours", "one prefix", nil)},
			atLeast("2,048 patterns", 0, "one prefix"), atLeast("10,000 patterns", 0, "one prefix"), atLeast("2,048 patterns, at the source", 0, "one prefix")),
	}
}

func named(name string, one []contender) []contender {
	one[0].name = name
	return one
}
