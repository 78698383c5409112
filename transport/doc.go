// Package transport provides buffered tcp, ipc, tls+tcp, ws and wss streams
// for mangos, and the settings, events and statistics that packages pubsub,
// pair, pipeline and reqrep share.
//
// Those packages use the streams by themselves, and importing any of them
// changes nothing for a program's other mangos sockets. Call [Install] to give
// the streams to those as well.
package transport
