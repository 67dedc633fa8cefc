package records

// Records go from the parser to OnRecord in batches. Each has a slot, which is not used again
// until the batches in between have been delivered.
const (
	batchSize, batches = 256, 4
	slots              = batchSize * batches
)

// A relay delivers records in order from a goroutine of its own, so that the parser has its core to itself.
type relay struct {
	ring [slots]object
	full chan []object
	done chan struct{}
}

func newRelay(deliver func(*object)) *relay {
	// Of the batches, one is being filled and one delivered.
	r := &relay{full: make(chan []object, batches-2), done: make(chan struct{})}
	go func() {
		defer close(r.done)
		for batch := range r.full {
			for i := range batch {
				deliver(&batch[i])
			}
		}
	}()
	return r
}

// send takes the parser's finished record, and moves the parser on to the next slot.
func (r *relay) send(p *parser) {
	held := &r.ring[p.slot]
	if *held = p.object; held.record.SlowedBy != nil {
		held.record.SlowedBy = &held.culprit
	}
	if p.slot++; p.slot%batchSize == 0 {
		r.full <- r.ring[p.slot-batchSize : p.slot]
		p.slot %= slots
	}
}

// close returns once all that the parser has sent is delivered.
func (r *relay) close(p *parser) {
	r.full <- r.ring[p.slot-p.slot%batchSize : p.slot]
	close(r.full)
	<-r.done
}
