package exchange

import "sort"

// A queue is a ring that grows. It is not safe for concurrent use. The zero value is empty.
type queue[T any] struct {
	ring    []T // its length is a power of two
	head, n int
}

func (q *queue[T]) at(i int) *T { return &q.ring[(q.head+i)&(len(q.ring)-1)] }

// add returns a new last item. Filling that in place is much quicker than a push of a large one.
func (q *queue[T]) add() *T {
	if q.n == len(q.ring) {
		q.grow()
	}
	q.n++
	return q.at(q.n - 1)
}

func (q *queue[T]) push(item T) { *q.add() = item }

func (q *queue[T]) pushFront(item T) {
	q.add()
	q.head--
	*q.at(0) = item
}

func (q *queue[T]) grow() {
	ring := make([]T, max(4, 2*q.n))
	for i := range q.n {
		ring[i] = *q.at(i)
	}
	q.ring, q.head = ring, 0
}

func (q *queue[T]) pop() (item T) {
	first := q.at(0)
	item, *first = *first, item
	q.head, q.n = q.head+1, q.n-1
	return item
}

// cut removes the items from i up to j. It moves those before them, which are few as a rule.
func (q *queue[T]) cut(i, j int) {
	for k := i - 1; k >= 0 && i < j; k-- {
		*q.at(k + j - i) = *q.at(k)
	}
	if i < j {
		start := q.head & (len(q.ring) - 1)
		clear(q.ring[start:min(start+j-i, len(q.ring))])
		clear(q.ring[:max(0, start+j-i-len(q.ring))])
		q.head, q.n = q.head+j-i, q.n-(j-i)
	}
}

// keep removes the items that are not wanted.
func (q *queue[T]) keep(wanted func(T) bool) {
	for range q.n {
		if item := q.pop(); wanted(item) {
			q.push(item)
		}
	}
}

// search returns the index of the first item that is reached, after which all must be.
func (q *queue[T]) search(reached func(*T) bool) int {
	return sort.Search(q.n, func(i int) bool { return reached(q.at(i)) })
}
