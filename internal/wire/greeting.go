package wire

import (
	"encoding/binary"
	"fmt"

	"go.nanomsg.org/mangos/v3"
)

// A Greeting is the eight bytes with which each side opens a stream.
type Greeting [8]byte

// Greet returns the greeting of a protocol.
func Greet(protocol uint16) Greeting {
	g := Greeting{0, 'S', 'P', 0}
	binary.BigEndian.PutUint16(g[4:], protocol)
	return g
}

// SP leaves the ids from this one on to experiments. A tracked link's are the
// usual ones plus this.
const trackedIDs = 0xf000

// Tracked returns the greeting that offers or accepts a tracked link.
func (g Greeting) Tracked() Greeting { return Greet(binary.BigEndian.Uint16(g[4:]) | trackedIDs) }

// Plain is the reverse of Tracked, and says whether g was that.
func (g Greeting) Plain() (plain Greeting, tracked bool) {
	if g != g.Tracked() {
		return g, false
	}
	return Greet(binary.BigEndian.Uint16(g[4:]) &^ trackedIDs), true
}

// Check returns nil if g comes from the peer that self expects.
func (g Greeting) Check(self mangos.ProtocolInfo) error {
	const tlsAlert, tlsHandshake, tlsMajor = 21, 22, 3
	protocol := binary.BigEndian.Uint16(g[4:])
	switch {
	case (g[0] == tlsAlert || g[0] == tlsHandshake) && g[1] == tlsMajor:
		return fmt.Errorf("%w: the peer speaks TLS, and this end does not", mangos.ErrBadHeader)
	case g != Greet(protocol):
		return fmt.Errorf("%w: the peer does not speak SP: it sent %q", mangos.ErrBadHeader, g[:])
	case protocol != self.Peer:
		return WrongProtocol(ProtocolName(protocol), self)
	}
	return nil
}

// WrongProtocol describes a peer that speaks another protocol than self needs.
func WrongProtocol(theirs string, self mangos.ProtocolInfo) error {
	return fmt.Errorf("%w: the peer speaks %s, and this %s socket needs %s",
		mangos.ErrBadProto, theirs, ProtocolName(self.Self), ProtocolName(self.Peer))
}

var protocolNames = map[uint16]string{
	mangos.ProtoPair: "PAIR0", mangos.ProtoPair1: "PAIR1",
	mangos.ProtoPub: "PUB", mangos.ProtoSub: "SUB",
	mangos.ProtoReq: "REQ", mangos.ProtoRep: "REP",
	mangos.ProtoPush: "PUSH", mangos.ProtoPull: "PULL",
	mangos.ProtoSurveyor: "SURVEYOR", mangos.ProtoRespondent: "RESPONDENT",
	mangos.ProtoBus: "BUS", mangos.ProtoStar: "STAR",
}

// ProtocolName names a protocol id for people.
func ProtocolName(id uint16) string {
	if name, ok := protocolNames[id]; ok {
		return name
	}
	return fmt.Sprintf("protocol %#x", id)
}
