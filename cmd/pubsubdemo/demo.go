package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/urfave/cli/v2"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/internal/spawn"
	"github.com/mangrove-sp/mangrove/internal/textio"
	"github.com/mangrove-sp/mangrove/pubsub"
)

var (
	demoTopics  = []string{"Technology", "Weather", "Finance"}
	demoClients = [][]string{{"Technology"}, {"Technology", "Weather"}, {"Finance"}}
)

// A tally is what a client of the demo reports at its end.
type tally struct {
	Name                    string
	PID                     int
	Topics                  []string
	Arrived, Filtered, Kept int64
}

// demo is the parent: it starts the clients, and publishes to them.
func demo(c *cli.Context) error {
	rounds, expect := c.Int("rounds"), c.Int("rounds")
	if c.IsSet("expect") {
		expect = c.Int("expect")
	}
	if err := command.CheckURL(c.String("url")); err != nil {
		return err
	}
	pub, err := pubsub.Config{Logger: command.Logger()}.NewPublisher(c.Context, c.String("url"))
	if err != nil {
		return err
	}
	defer pub.Close()
	command.Notef("listening on %s", pub.Addr())

	clients, ctx := spawn.NewGroup[tally](c.Context, os.Stdout, os.Stderr)
	defer clients.Stop()
	for i, topics := range demoClients {
		name := fmt.Sprint("C", i+1)
		if err := clients.Start(name, append([]string{"demo-client", name, pub.Addr(), strconv.Itoa(expect)}, topics...)...); err != nil {
			return err
		}
	}

	// A message for nobody is discarded, so wait for the clients, not for a while.
	err = pub.WaitSubscribers(ctx, len(demoClients))
	for i := 0; i < rounds*len(demoTopics) && err == nil; i++ {
		topic, text := demoTopics[i%len(demoTopics)], fmt.Sprint("news ", i/len(demoTopics)+1)
		if _, err = fmt.Printf("server sent %s|%s\n", topic, text); err == nil {
			err = cmp.Or(pub.Publish(ctx, topic, []byte(text)), await.Pause(ctx, c.Duration("interval")))
		}
	}
	// Close delivers what is buffered, and tells the clients that this was all.
	if err = cmp.Or(err, pub.Close()); err != nil {
		return command.Cause(ctx, err)
	}
	tallies, failed := clients.Wait()
	return errors.Join(printTallies(tallies), failed)
}

func printTallies(tallies []tally) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\nclient\tpid\ttopics\tarrived\tfiltered out\tkept")
	for _, t := range tallies {
		if t.PID != 0 {
			fmt.Fprintf(table, "%s\t%d\t%s\t%d\t%d\t%d\n", t.Name, t.PID, strings.Join(t.Topics, ", "), t.Arrived, t.Filtered, t.Kept)
		}
	}
	return table.Flush()
}

func demoClientCommand() *cli.Command {
	return &cli.Command{Name: "demo-client", Hidden: true, ArgsUsage: "NAME URL EXPECT TOPIC...", Action: demoClient}
}

// demoClient is a child: it prints what its topics match until the server closes.
func demoClient(c *cli.Context) error {
	args := c.Args().Slice()
	expect, err := strconv.Atoi(c.Args().Get(2))
	if err != nil {
		return command.Usagef("demo-client is for the demo to call")
	}
	spawn.Adopt()
	t := tally{Name: args[0], PID: os.Getpid(), Topics: args[3:]}
	sub, err := pubsub.Config{Logger: command.Logger(), UntilClose: true}.NewSubscriber(c.Context, args[1], t.Topics...)
	if err != nil {
		return err
	}
	defer sub.Close()

	got := map[string]int{}
	for m, err := range sub.Messages(c.Context) {
		if err != nil {
			return command.Cause(c.Context, err)
		}
		got[m.Topic]++
		t.Kept++
		fmt.Printf("%s received %s\n", t.Name, textio.Printable(m.Topic+"|"+string(m.Payload)))
	}
	stats := sub.Stats()
	t.Arrived, t.Filtered = stats.Received, stats.Filtered
	if err := spawn.Report(t); err != nil {
		return err
	}
	var missing []string
	for _, topic := range t.Topics {
		if got[topic] < expect {
			missing = append(missing, fmt.Sprintf("%d of %d on %s", expect-got[topic], expect, topic))
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("%s is missing %s", t.Name, strings.Join(missing, " and "))
	}
	return nil
}
