package transport

import "context"

// Endpoints are the methods that producers, workers, clients and servers have in common.
// A socket may have any number of endpoints, and both listen and dial.
type Endpoints interface {
	// Listen adds an endpoint that accepts peers.
	Listen(ctx context.Context, url string) error
	// Dial adds an endpoint that connects in the background, and again whenever its link ends.
	Dial(ctx context.Context, url string) error
	// DialAll is Dial for every address that the URL's host has, now or later.
	DialAll(ctx context.Context, url string) error
	// Addr returns the URL of the first endpoint, or "" if there is none. A listener's has
	// the real port in place of 0.
	Addr() string
	// Addrs is like Addr, for every endpoint in the order of their opening.
	Addrs() []string
	// Stats returns the figures so far, in jobs or calls. It also works after Close.
	Stats() Stats
}
