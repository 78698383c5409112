package transport_test

import (
	"fmt"
	"log"

	"go.nanomsg.org/mangos/v3/protocol/pull"
	"go.nanomsg.org/mangos/v3/protocol/push"

	"github.com/mangrove-sp/mangrove/transport"
)

func ExampleInstall() {
	transport.Install()

	// From here on it is plain mangos.
	worker, err := pull.NewSocket()
	check(err)
	defer worker.Close()
	listener, err := worker.NewListener("tcp://127.0.0.1:0", nil)
	check(err)
	check(listener.Listen())

	boss, err := push.NewSocket()
	check(err)
	defer boss.Close()
	check(boss.Dial(listener.Address()))
	check(boss.Send([]byte("a job")))
	job, err := worker.Recv()
	check(err)
	fmt.Printf("%s\n", job)
	// Output: a job
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
