// Lesson 11: both sides prove who they are, and the publisher decides who may listen.
package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"time"

	"github.com/mangrove-sp/mangrove/internal/testkit/pki"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func main() {
	ctx := context.Background()
	ca := pki.New() // a throwaway authority; a real program calls tls.LoadX509KeyPair

	pub, err := pubsub.Config{
		Retain: true,
		TLS:    &tls.Config{Certificates: []tls.Certificate{ca.Issue("payroll")}, ClientCAs: ca.Pool},
		Accept: func(p *pubsub.Peer) error {
			if name := p.Cert.Subject.CommonName; name != "accounts" {
				return fmt.Errorf("%s may not read salaries", name)
			}
			return nil
		},
	}.NewPublisher(ctx, "tls+tcp://127.0.0.1:0")
	check(err)
	check(pub.Publish(ctx, "salaries", []byte("paid")))

	subscribe := func(who string, certs ...tls.Certificate) {
		link := pubsub.Link{TLS: &tls.Config{RootCAs: ca.Pool, Certificates: certs}}
		sub, err := pubsub.Config{Link: link}.NewSubscriber(ctx, pub.Addr())
		check(err)
		defer sub.Close()
		patience, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		if m, err := sub.Recv(patience); err != nil {
			fmt.Printf("%s: %v\n", who, err)
		} else {
			fmt.Printf("%s: %s %s, says %s\n", who, m.Topic, m.Payload, m.Peer.Cert.Subject.CommonName)
		}
	}
	subscribe("accounts", ca.Issue("accounts"))
	subscribe("marketing", ca.Issue("marketing"))
	subscribe("anonymous")
	check(pub.Close())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
