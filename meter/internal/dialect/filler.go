package dialect

import (
	"bytes"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
)

// While it waits for the engine, a server or a gateway may send chunks of its own:
// keep-alives under a made-up id and model, or a banner under none. Where every
// chunk of a reply repeats its id and model, those tell the filler from the reply.

// chunkIdentity is for such APIs. They call screenFiller after each document.
var chunkIdentity = fields{
	"id":    chunkName(func(n *rawNames) *[]byte { return &n.id }),
	"model": chunkName(func(n *rawNames) *[]byte { return &n.model }),
}

func chunkName(place func(*rawNames) *[]byte) field {
	return field{Once: true, Value: func(d *document, v value) {
		if name := place(&d.names.latest); v.Kind == jsonscan.String && len(v.Raw) > 0 {
			*name, d.names.mayDiffer = append((*name)[:0], v.Raw...), true
		}
	}}
}

// rawNames are an id and a model, still escaped.
type rawNames struct{ id, model []byte }

type chunkNames struct {
	// latest is the last names that any chunk had, and own those of the chunks that
	// are taken for the reply.
	latest, own rawNames
	// mayDiffer saves comparing them for the events that repeat the names unread.
	mayDiffer                       bool
	sawOutput, sawAnswer, restarted bool
}

// mayBeBanner reports whether the output so far gives way to that of the latest chunk,
// which has other names. It does so only once, and not if it is plainly a model's.
func (n *chunkNames) mayBeBanner(asked string) bool {
	switch {
	case n.restarted:
		return false
	case len(n.own.id) == 0:
		return len(n.latest.id) > 0 || len(n.own.model) == 0
	}
	return n.isForeign() && string(n.own.model) != asked && (!n.sawAnswer || string(n.latest.model) == asked)
}

// isForeign needs both names to differ, since a server may give each choice, or each
// chunk, an id of its own.
func (n *chunkNames) isForeign() bool {
	return !bytes.Equal(n.latest.id, n.own.id) && !bytes.Equal(n.latest.model, n.own.model)
}

// screenFiller must follow the document's last delta. It names the reply, empties
// an event that is filler, and marks the one that shows earlier events to be so.
func screenFiller(d *document) {
	n, hasOutput := &d.names, d.HasOutput()
	n.mayDiffer = n.mayDiffer && (!bytes.Equal(n.latest.id, n.own.id) || !bytes.Equal(n.latest.model, n.own.model))
	switch {
	case !n.mayDiffer, d.Failed:
	case !n.sawOutput:
		d.adoptNames(len(n.own.id)+len(n.own.model) > 0)
	case d.HasFinish() && (n.sawAnswer || !hasOutput || len(n.latest.id) == 0):
		d.adoptNames(false) // some servers name the reply only at its end
	case len(d.Deltas) > 0 && (hasOutput || d.Deltas[0].Opens && len(n.own.id) == 0) && n.mayBeBanner(d.reply.request.Model):
		d.adoptNames(true)
		n.restarted, d.firstTags, d.otherTags = true, thinkScanner{}, nil
	case !hasOutput && n.isForeign():
		d.Deltas = d.Deltas[:0]
	}
	n.sawOutput, n.sawAnswer = n.sawOutput || hasOutput, n.sawAnswer || hasOutput && d.Deltas[0].Answer > 0

	r := d.reply
	if (r.ID == "" || r.Model == "") && !d.Failed {
		substantial := hasOutput || d.HasFinish() || d.Usage.Input.N+d.Usage.Output.N > 0 || !r.Streamed()
		if asked := r.request.Model; substantial || asked != "" && asked == string(n.latest.model) {
			setName(&r.ID, value{Kind: jsonscan.String, Raw: n.latest.id})
			setName(&r.Model, value{Kind: jsonscan.String, Raw: n.latest.model})
		}
	}
}

func (d *document) adoptNames(restart bool) {
	n := &d.names
	n.own = rawNames{append(n.own.id[:0], n.latest.id...), append(n.own.model[:0], n.latest.model...)}
	if d.Restart = restart; restart {
		d.reply.ID, d.reply.Model = "", ""
	}
}
