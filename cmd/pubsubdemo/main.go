// Pubsubdemo shows publish/subscribe at work, and pipes data through it.
// Run it with no arguments for the demo, or with --help for its commands.
package main

import (
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mangrove-sp/mangrove/internal/command"
)

func main() {
	command.Main(&cli.App{
		Name:      "pubsubdemo",
		Usage:     "publish and subscribe without a broker",
		UsageText: "pubsubdemo [flags]            run the demo\npubsubdemo COMMAND [flags]",
		Description: `With no command, a server publishes on three topics to three client processes.

Pipe lines from one terminal to others:
   tail -f app.log | pubsubdemo server --topic log
   pubsubdemo client --topic log --format payload
   pubsubdemo top

Exit status: 0 if all went well; 1 for a failure, a timeout or a known loss; 2 for a wrong call.`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "url", Value: "tcp://127.0.0.1:0", Usage: "`URL` for the demo's server", DefaultText: "a free port"},
			command.Count("rounds", 5, "publish `N` messages on each topic"),
			command.Duration("interval", 100*time.Millisecond, "pause for `TIME` between messages"),
			&cli.IntFlag{Name: "expect", Usage: "make the clients expect `N` messages on each topic", DefaultText: "--rounds"},
		},
		Action:   demo,
		Commands: []*cli.Command{serverCommand(), clientCommand(), forwardCommand(), topCommand(), storeCommand(), demoClientCommand()},
	})
}
