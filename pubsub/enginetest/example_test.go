package enginetest_test

import (
	"testing"

	"github.com/mangrove-sp/mangrove/pubsub"
	"github.com/mangrove-sp/mangrove/pubsub/enginetest"
)

func ExampleRun() {
	var myEngine pubsub.Engine // yours

	// This is the body of a func TestMyEngine(t *testing.T).
	_ = func(t *testing.T) {
		enginetest.Run(t, func(t *testing.T) (pubsub.Config, string) {
			return pubsub.Config{Engine: myEngine}, "mine://" + t.Name()
		})
	}
}
