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
			*name = append((*name)[:0], v.Raw...)
		}
	}}
}

// rawNames are an id and a model, still escaped.
type rawNames struct{ id, model []byte }

type chunkNames struct {
	// latest is the last names that any chunk had, and own those of the chunks that
	// are taken for the reply.
	latest, own          rawNames
	sawOutput, restarted bool
}

// screenFiller must follow the document's last delta. It names the reply, empties
// an event that is filler, and marks the one that shows earlier events to be so.
func screenFiller(d *document) {
	n, hasOutput := &d.names, d.HasOutput()
	newID, newModel := !bytes.Equal(n.latest.id, n.own.id), !bytes.Equal(n.latest.model, n.own.model)
	anonymous := len(n.own.id)+len(n.own.model) == 0
	switch {
	case !newID && !newModel, d.Failed:
	case !n.sawOutput:
		d.adoptNames(!anonymous)
	case !anonymous && newID != newModel:
		// A server may give each choice, or each chunk, an id of its own.
	case d.HasFinish(), !hasOutput && d.Usage.Output.N > 0:
		d.adoptNames(false) // some servers name the reply only at its end
	case !hasOutput:
		d.Deltas = d.Deltas[:0]
	case !n.restarted: // only once, so that names that keep changing do not erase the reply
		d.adoptNames(true)
		n.restarted = true
	}
	n.sawOutput = n.sawOutput || hasOutput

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
