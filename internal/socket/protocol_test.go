package socket

import (
	"testing"
	"testing/synctest"

	"go.nanomsg.org/mangos/v3"
)

// slowPipe has messages for its reader even while it is being closed.
type slowPipe struct {
	mangos.ProtocolPipe
	messages chan *mangos.Message
}

func (p slowPipe) RecvMsg() *mangos.Message { return <-p.messages }
func (slowPipe) Close() error               { return nil }

func TestAClosingPipeIsReadNoFurther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const waiting = 100
		pipe := slowPipe{messages: make(chan *mangos.Message, waiting)}
		for range waiting {
			pipe.messages <- mangos.NewMessage(0)
		}
		close(pipe.messages)
		stream := newPipeStream(pipe, 100)
		synctest.Wait()
		before := len(pipe.messages)
		stream.Close(nil)
		if synctest.Wait(); before == 0 || len(pipe.messages) != before {
			t.Errorf("%d messages were waiting, and now %d are", before, len(pipe.messages))
		}
	})
}
