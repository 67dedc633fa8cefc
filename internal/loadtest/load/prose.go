package load

import (
	"math/rand/v2"
	"strings"
)

// words are each one token in the common vocabularies.
var words = strings.Fields(`time year people way day man thing woman life child world school state family student
	group country problem hand part place case week company system program question work government number night
	point home water room mother area money story fact month lot right study book eye job word business issue side
	kind head house service friend father power hour game line end member law car city community name team minute
	idea body back parent face level office door health person art war history party result change morning reason
	research girl moment air teacher force education river road garden window market music paper table light`)

// Prose returns so many random words. Two texts almost surely differ within
// their first few, so an engine's prefix cache cannot serve one from another.
func Prose(random *rand.Rand, count int) string {
	var text strings.Builder
	for i := range count {
		if i > 0 {
			text.WriteByte(' ')
		}
		text.WriteString(words[random.IntN(len(words))])
	}
	return text.String()
}
