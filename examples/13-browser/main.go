// Lesson 13: a web page subscribes over WebSocket. Its argument is the page's address.
package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"html/template"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"time"

	"github.com/mangrove-sp/mangrove/pubsub"
)

//go:embed page.html
var page string

func main() {
	addr := "127.0.0.1:8080"
	if len(os.Args) > 1 {
		addr = os.Args[1]
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	// A page in a background tab must not hold up the rest, hence Drop. Its
	// origin differs from the feed's by the port, so it has to be listed.
	cfg := pubsub.Config{Drop: true, Retain: true, Origins: []string{"http://" + addr}}
	pub, err := cfg.NewPublisher(ctx, "ws://127.0.0.1:0/feed")
	check(err)

	html := template.Must(template.New("page").Parse(page))
	web, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
	check(err)
	go func() {
		check(http.Serve(web, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if err := html.Execute(w, pub.Addr()); err != nil {
				log.Print(err)
			}
		})))
	}()
	fmt.Printf("open http://%s\n", addr)

	err = pub.Publish(ctx, "chat", []byte(`<img src=x onerror="alert(1)"> is <b>only</b> text`))
	for n, ticks := 1, time.Tick(300*time.Millisecond); err == nil; n++ {
		<-ticks
		err = pub.Publish(ctx, "clock", fmt.Append(nil, "tick ", n))
	}
	if !errors.Is(err, context.Canceled) {
		check(err)
	}
	check(pub.Close())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
