// Package pubsub broadcasts messages by topic, without a broker and without
// silent loss.
//
// A [Publisher] listens and a [Subscriber] dials; either may start first.
// By default every subscriber is sent everything and keeps what its patterns match:
// "Weather" is that topic exactly, "Weather*" every topic that starts so, and
// "*" everything. A * inside a pattern, as in "md.*.*.SAP", stands for any bytes
// but "." and "/".
//
// Three habits take the place of sleeps. Call [Publisher.WaitSubscribers]
// before publishing, because a message for nobody is discarded. Call
// [Publisher.Close] and check its error, because it delivers what is still
// buffered. Treat [ErrGap] as news that messages may be missing at that place.
//
// Between two Mangrove sockets a link is tracked: messages are numbered, the
// subscriber confirms what its program has taken, and a broken link resumes.
// With any other peer it is plain, and nothing is sent again.
//
// URLs are those of nanomsg, nng and mangos, whose PUB and SUB sockets can be
// peers: tcp://, ipc://, tls+tcp://, ws://, wss:// and inproc://. With mem://name
// any number of publishers and subscribers meet within the process, and an
// [Engine] carries messages some other way, such as through Redis.
package pubsub
