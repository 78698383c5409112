package main

import (
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
)

// forward must say so before it waits for a subscriber.
func TestAFlagThatAnEngineLacksIsRefusedByItsName(t *testing.T) {
	for _, call := range []string{
		"server --url ENGINE --dial", "server --url ENGINE --drop", "client --url ENGINE --listen", "client --url ENGINE --until-close",
		"forward --from SP --to ENGINE --to-dial", "forward --from SP --to ENGINE --retain",
		"forward --from ENGINE --to SP --from-listen", "forward --from ENGINE --to SP --raw",
	} {
		for _, engine := range []string{"nats://127.0.0.1:0/S", "redis://127.0.0.1:0/0"} {
			args := strings.Fields(strings.NewReplacer("ENGINE", engine, "SP", "tcp://127.0.0.1:0").Replace("pubsubdemo " + call))
			app := &cli.App{Commands: []*cli.Command{serverCommand(), clientCommand(), forwardCommand()}}
			Mentions(t, app.RunContext(Context(t), args), "can't honour "+args[len(args)-1])
		}
	}
}
