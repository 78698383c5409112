package main

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"strings"
	"time"

	"go.nanomsg.org/mangos/v3"
	"go.nanomsg.org/mangos/v3/protocol/pair"
	"go.nanomsg.org/mangos/v3/protocol/pub"
	"go.nanomsg.org/mangos/v3/protocol/pull"
	"go.nanomsg.org/mangos/v3/protocol/push"
	"go.nanomsg.org/mangos/v3/protocol/rep"
	"go.nanomsg.org/mangos/v3/protocol/req"
	"go.nanomsg.org/mangos/v3/protocol/sub"
	_ "go.nanomsg.org/mangos/v3/transport/all"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/testkit/pki"
	"github.com/mangrove-sp/mangrove/transport"
)

func (j *job) tls() (*tls.Config, error) {
	if j.scheme() != "tls+tcp" {
		return nil, nil
	}
	return pki.Load(j.Certs)
}

// openMangos opens a stock socket.
func openMangos(j *job, sending bool) (end, error) {
	if j.Lib == "installed" {
		transport.Install()
	}
	kinds := map[string][2]func() (mangos.Socket, error){
		"pubsub": {sub.NewSocket, pub.NewSocket}, "pair": {pair.NewSocket, pair.NewSocket}, "rtt": {pair.NewSocket, pair.NewSocket},
		"jobs": {pull.NewSocket, push.NewSocket}, "calls": {req.NewSocket, rep.NewSocket},
	}[j.Kind]
	open := kinds[0]
	if sending {
		open = kinds[1]
	}
	sock, err := open()
	if err != nil {
		return end{}, err
	}
	queue := j.Queue
	if j.Kind == "pubsub" {
		queue = j.Count // anything shorter drops messages
	}
	// Each protocol takes the options that it has.
	_ = sock.SetOption(mangos.OptionWriteQLen, queue)
	_ = sock.SetOption(mangos.OptionReadQLen, queue)
	_ = sock.SetOption(mangos.OptionSubscribe, map[bool]string{true: feedPrefix}[j.Topics > 0])
	options := map[string]any{mangos.OptionMaxRecvSize: 16 << 20}
	if config, err := j.tls(); err != nil {
		return end{}, err
	} else if config != nil {
		options[mangos.OptionTLSConfig] = config
	}
	var last *mangos.Message
	e := end{
		send: func(topic string, payload []byte) error {
			if j.Topics == 0 {
				return sock.Send(payload)
			}
			m := mangos.NewMessage(len(topic) + 1 + len(payload))
			m.Body = append(append(append(m.Body, topic...), '|'), payload...)
			return sock.SendMsg(m)
		},
		recv: func() (_ []byte, err error) { // RecvMsg saves Recv's copy
			last.Free()
			if last, err = sock.RecvMsg(); err != nil {
				return nil, err
			}
			if j.Topics == 0 {
				return last.Body, nil
			}
			return last.Body[bytes.IndexByte(last.Body, '|')+1:], nil
		},
	}
	if j.Kind == "calls" {
		if e, err = callOverMangos(j, sock, sending); err != nil {
			return end{}, err
		}
	}
	if !sending {
		options[mangos.OptionDialAsynch], options[mangos.OptionReconnectTime] = true, 10*time.Millisecond
		return e, sock.DialOptions(j.URL, options)
	}
	attached := make(chan struct{}, j.Subscribers)
	sock.SetPipeEventHook(func(event mangos.PipeEvent, _ mangos.Pipe) {
		if event == mangos.PipeEventAttached {
			attached <- struct{}{}
		}
	})
	err = sock.ListenOptions(j.URL, options)
	for i := 0; i < j.Subscribers && err == nil; i++ {
		<-attached
	}
	return e, err
}

// openTCP is the limit: no framing, and large writes and reads.
func openTCP(j *job, sending bool) (end, error) {
	const buffer = 256 << 10
	var conn net.Conn
	connect := func() error {
		return await.Poll(ctx, func() bool {
			var err error
			conn, err = new(net.Dialer).DialContext(ctx, "tcp", strings.TrimPrefix(j.URL, "tcp://"))
			return err == nil
		})
	}
	if sending {
		ln, err := new(net.ListenConfig).Listen(ctx, "tcp", strings.TrimPrefix(j.URL, "tcp://"))
		if err == nil {
			conn, err = ln.Accept()
		}
		if err != nil {
			return end{}, err
		}
	}
	if j.Kind == "rtt" {
		payload := make([]byte, j.Size)
		return end{
			send: func(_ string, payload []byte) (err error) {
				if conn == nil {
					err = connect()
				}
				if err == nil {
					_, err = conn.Write(payload)
				}
				return err
			},
			recv: func() ([]byte, error) {
				_, err := io.ReadFull(conn, payload)
				return payload, err
			},
		}, nil
	}
	out := bufio.NewWriterSize(conn, buffer)
	return end{
		send: func(_ string, payload []byte) error {
			_, err := out.Write(payload)
			return err
		},
		flush: out.Flush,
		receive: func(c *checker) error {
			err := connect()
			for buf, have := make([]byte, max(buffer, j.Size)), 0; err == nil; {
				var n, at int
				n, err = conn.Read(buf[have:])
				for have += n; have-at >= j.Size && err == nil; at += j.Size {
					err = c.check(buf[at : at+j.Size])
				}
				if at > 0 {
					have = copy(buf, buf[at:have])
				}
			}
			return err
		},
	}, nil
}
