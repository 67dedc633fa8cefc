package chart

import (
	"fmt"
	"html"
	"strings"
)

// HTML is markup that is safe to put in a page.
//
// The pages are built with [Markup] and not with html/template, whose use of
// reflection makes the linker keep every exported method of the whole program.
// That costs an idle proxy megabytes.
type HTML string

// Markup fills each %s of a format, and escapes every argument that is not
// [HTML]. That is safe in text and in a quoted attribute, but not in a script,
// a style or the start of a URL.
func Markup(format HTML, args ...any) HTML {
	safe := make([]any, len(args))
	for i, arg := range args {
		if markup, ok := arg.(HTML); ok {
			safe[i] = markup
		} else {
			safe[i] = text(fmt.Sprint(arg))
		}
	}
	return HTML(fmt.Sprintf(string(format), safe...))
}

func text(s string) string { return html.EscapeString(Printable(s)) }

// Each joins the markup of the items.
func Each[T any](items []T, draw func(T) HTML) HTML {
	var b strings.Builder
	for _, item := range items {
		b.WriteString(string(draw(item)))
	}
	return HTML(b.String())
}

// List fills a format once for each item, and joins the results.
func List[T any](format HTML, items []T) HTML {
	return Each(items, func(item T) HTML { return Markup(format, item) })
}

// Around puts content in a format, unless there is none.
func Around[T ~string](format HTML, content T) HTML {
	if content == "" {
		return ""
	}
	return Markup(format, content)
}
