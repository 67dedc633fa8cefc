package dialect

import (
	"errors"
	"io"
	"math"
	"mime"
	"mime/multipart"
	"strconv"

	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// maxPartHeader bounds what is held of a form to find the next part's name.
const maxPartHeader = 16 << 10

var errPartHeader = errors.New("a part's header is too long")

// newFormReader returns a pipe that reads a multipart body into r, or nil if the
// body is of another type.
func (r *Request) newFormReader(contentType string) *wire.Pipe {
	_, parameters, _ := mime.ParseMediaType(contentType)
	if parameters["boundary"] == "" {
		return nil
	}
	r.NotAllText = true
	return wire.NewPipe(func(body *wire.Pipe) error {
		limited := &io.LimitedReader{R: body}
		for form := multipart.NewReader(limited, parameters["boundary"]); ; {
			limited.N = maxPartHeader
			part, err := form.NextRawPart()
			if limited.N == 0 {
				return errPartHeader
			}
			if limited.N = math.MaxInt64; err == nil {
				err = r.readPart(part)
			}
			if err != nil {
				r.complete = errors.Is(err, io.EOF) && !r.over
				return err
			}
		}
	})
}

func (r *Request) readPart(part *multipart.Part) error {
	if name := part.FormName(); name == "model" || name == "stream" {
		text, _ := io.ReadAll(io.LimitReader(part, maxNameBytes)) // an error comes again below
		if name == "model" {
			r.Model = clip(string(text), maxNameBytes)
		} else {
			r.Stream, _ = strconv.ParseBool(string(text))
		}
	}
	_, err := io.Copy(io.Discard, part)
	return err
}
