package dialect

import (
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// A server with no reasoning parser leaves the reasoning in the text, between tags.
// Some chat templates put the opening tag in the prompt, so only the closing one comes.

const longestThinkTag = len("</seed:think>")

// isThinkTag reports whether tag opens or closes reasoning.
func isThinkTag(tag []byte) (opens, closes bool) {
	switch string(tag) {
	case "<think>", "<thinking>", "<thought>", "<reasoning>", "<seed:think>", "[THINK]":
		return true, false
	case "</think>", "</thinking>", "</thought>", "</reasoning>", "</seed:think>", "[/THINK]":
		return false, true
	}
	return false, false
}

type thinkPhase uint8

const (
	beforeText   thinkPhase = iota
	untagged                // it is the answer, unless a closing tag comes
	thinking                // between the tags
	beforeAnswer            // white space after the closing tag
	answering               // tags are now part of the answer
)

// A thinkScanner follows the tags in one choice's text, however that is split.
type thinkScanner struct {
	phase   thinkPhase
	escapes jsonscan.Length
	last    byte

	// tag is what may become one. It leads if it is the start of the text, and is
	// quoted if it looks like a mention in a sentence or in code.
	tag           [longestThinkTag]byte
	tagLength     uint8
	leads, quoted bool
}

// addProse takes a piece of a choice's text, as answer or as reasoning.
func (d *document) addProse(raw []byte) {
	t, n := d.thinkScannerOf(d.delta.Index), d.addText(raw)
	if t.phase == answering {
		d.delta.Answer += n
		return
	}
	for _, c := range raw {
		switch first, size := t.escapes.Next(c); {
		case size == 0:
		case t.phase == untagged && t.tagLength == 0 && !startsTag(first): // nearly every byte
			d.delta.Answer, t.last = d.delta.Answer+size, first
		default:
			t.add(first, size, &d.delta)
		}
	}
}

func (d *document) thinkScannerOf(choice int) *thinkScanner {
	if choice == 0 {
		return &d.firstTags
	}
	for choice > len(d.otherTags) {
		d.otherTags = append(d.otherTags, thinkScanner{})
	}
	return &d.otherTags[choice-1]
}

func startsTag(c byte) bool { return c == '<' || c == '[' }

// add takes the first of size bytes.
func (t *thinkScanner) add(c byte, size int, delta *wire.Delta) {
	if t.phase == beforeAnswer && c > ' ' {
		t.phase = answering
	}
	if t.phase == thinking || t.phase == beforeAnswer {
		delta.Reasoning += size
	} else {
		delta.Answer += size
	}

	if startsTag(c) {
		t.tag[0], t.tagLength = c, 1
		t.leads, t.quoted = t.phase == beforeText, strings.IndexByte(" `\"'", t.last) >= 0
	} else if t.tagLength > 0 {
		t.addToTag(c, delta)
	}
	if t.last = c; t.phase == beforeText && c > ' ' {
		t.phase = untagged
	}
}

func (t *thinkScanner) addToTag(c byte, delta *wire.Delta) {
	if int(t.tagLength) == len(t.tag) {
		t.tagLength = 0
		return
	}
	t.tag[t.tagLength] = c
	t.tagLength++
	switch opens, closes := isThinkTag(t.tag[:t.tagLength]); {
	case opens && t.leads:
		t.phase = thinking
	case closes && (t.phase == thinking || t.phase == untagged && !t.quoted):
		t.phase = beforeAnswer
	case opens && t.phase == untagged:
		t.phase = answering // the text is about such tags
		return
	default:
		return
	}
	delta.Reasoning, delta.Answer, delta.EarlierIsReasoning = delta.Reasoning+delta.Answer, 0, true
}
