// Pairdemo shows a pair of sockets at work, and pipes data both ways through
// one. Run it with no arguments for the demo, or with --help for its commands.
package main

import (
	"github.com/urfave/cli/v2"

	"github.com/mangrove-sp/mangrove/internal/command"
)

func main() {
	command.Main(&cli.App{
		Name:      "pairdemo",
		Usage:     "link two processes in full duplex",
		UsageText: "pairdemo                     run the demo\npairdemo COMMAND [flags]",
		Description: `With no command, two processes send each other three messages.

Chat between two terminals:
   pairdemo server
   pairdemo client

Copy a file:
   pairdemo server --stream > copy.iso
   pairdemo client --stream < original.iso

Exit status: 0 if all went well; 1 for a failure, a timeout or a known loss; 2 for a wrong call.`,
		Action: demo,
		Commands: []*cli.Command{
			nodeCommand("server", "listen for one peer", true),
			nodeCommand("client", "dial a peer", false),
			{Name: "demo-peer", Hidden: true, ArgsUsage: "URL", Action: demoPeer},
		},
	})
}
