package filter

// texts is a set of strings. The zero value is empty.
type texts struct{ m map[string]struct{} }

func (t *texts) has(b []byte) bool {
	_, ok := t.m[string(b)]
	return ok
}

// add and remove report whether they have changed the set.
func (t *texts) add(s string) bool {
	if t.m == nil {
		t.m = map[string]struct{}{}
	}
	n := len(t.m)
	t.m[s] = struct{}{}
	return len(t.m) > n
}

func (t *texts) remove(s string) bool {
	n := len(t.m)
	delete(t.m, s)
	return len(t.m) < n
}
