package live

import (
	"slices"
	"sync"

	"github.com/tpsproxy/tpsproxy/internal/ui/chart"
)

// colourTables remembers which model has each colour, so that none changes between
// updates. Each period has a table, since it may have other models than the rest.
type colourTables struct {
	mu     sync.Mutex // guards the rest
	tables map[period]*colourTable
}

// A colourTable has the holder of each colour. The zero key is none.
type colourTable [chart.Colours]modelKey

type modelKey struct {
	upstream *upstream
	name     string
}

func (m *modelTraffic) key() modelKey { return modelKey{m.upstream.upstream, m.name} }

// assign sets the colours of a period's models. A model keeps its colour until it leaves
// the period, or one in trouble needs it. The others are grey.
func (c *colourTables) assign(p period, models []*modelTraffic) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tables == nil {
		c.tables = map[period]*colourTable{}
	}
	if c.tables[p] == nil {
		c.tables[p] = &colourTable{}
	}
	table := c.tables[p]
	var holders [chart.Colours]*modelTraffic
	for _, m := range models {
		m.colour = chart.Grey
		if i := slices.Index(table[:], m.key()); i >= 0 && m.chartable() {
			m.colour, holders[i] = i, m
		}
	}
	for _, m := range byImportance(models) {
		if m.colour != chart.Grey || !m.chartable() {
			continue
		}
		i := c.freeColour(m.key(), holders)
		if i < 0 && m.trouble > healthy {
			i = slices.IndexFunc(holders[:], func(holder *modelTraffic) bool { return holder.trouble == healthy })
		}
		if i < 0 {
			continue
		}
		if holders[i] != nil {
			holders[i].colour = chart.Grey
		}
		m.colour, holders[i], table[i] = i, m, m.key()
	}
}

// freeColour returns a colour with no holder, or -1. It prefers the one that the model has
// in another period, and then one that no model has had.
func (c *colourTables) freeColour(key modelKey, holders [chart.Colours]*modelTraffic) int {
	unused := -1
	for i, holder := range slices.Backward(holders[:]) {
		if holder != nil {
			continue
		}
		taken := false
		for _, table := range c.tables {
			if table[i] == key {
				return i
			}
			taken = taken || table[i] != modelKey{}
		}
		if !taken {
			unused = i
		}
	}
	if unused >= 0 {
		return unused
	}
	return slices.Index(holders[:], nil)
}
