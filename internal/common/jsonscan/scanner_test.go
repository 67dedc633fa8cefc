package jsonscan

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

// A log lists what was found, each as path=value.
type log struct {
	found  []string
	text   []byte
	length Length
	bytes  int
}

var logged = []string{"a", "b", "a.a", "a.b", "a[]", "a[].b", "a[][]", "[]", "[].a"}

var logSchema = func() *Schema[log] {
	fields := Fields[log]{"t": {
		Text: func(l *log, raw []byte) {
			l.text = append(l.text, raw...)
			for _, c := range raw {
				_, size := l.length.Next(c)
				l.bytes += size
			}
		},
		Value: func(l *log, v Value) {
			if text := Unescape(nil, l.text); v.Kind == String {
				l.found = append(l.found, fmt.Sprintf("t=%q", text))
				if l.bytes != len(text) && !bytes.ContainsRune(text, utf8.RuneError) {
					l.found = append(l.found, fmt.Sprintf("a length of %d for %d bytes", l.bytes, len(text)))
				}
			}
			l.text, l.bytes = nil, 0
		},
	}}
	for _, path := range logged {
		fields[path] = Field[log]{Value: func(l *log, v Value) { l.found = append(l.found, path+"="+describe(v)) }}
	}
	return Compile(fields)
}()

func describe(v Value) string {
	f, isFloat := v.Float()
	n, isUint := v.Uint()
	switch {
	case v.Kind == String && v.IsString(v.Str()) || v.Kind == String && !utf8.Valid(v.Raw):
		return fmt.Sprintf("%q", v.Str())
	case isUint:
		return fmt.Sprint("uint ", n)
	case isFloat:
		return fmt.Sprint(f)
	}
	return map[Kind]string{Word: string(v.Raw), Object: "{", Array: "["}[v.Kind]
}

// decode lists the same as a scanner should, by encoding/json.
func decode(d *json.Decoder, path string, found *[]string) {
	token, _ := d.Token()
	text := fmt.Sprint(token)
	switch v := token.(type) {
	case nil:
		text = "null"
	case string:
		if text = fmt.Sprintf("%q", v); path == "t" {
			*found = append(*found, "t="+text)
		}
	case json.Number:
		if f, err := v.Float64(); err == nil && f >= 0 && f <= 1<<53 && f == math.Trunc(f) {
			text = fmt.Sprint("uint ", int64(f))
		} else if err == nil {
			text = fmt.Sprint(f)
		}
	}
	if slices.Contains(logged, path) {
		*found = append(*found, path+"="+text)
	}
	if opening, ok := token.(json.Delim); ok {
		for d.More() {
			inner := path + "[]"
			if opening == '{' {
				key, _ := d.Token()
				name := key.(string)
				if name == "" || strings.ContainsAny(name, ".[") {
					name = "unwanted"
				}
				inner = strings.TrimPrefix(path+"."+name, ".")
			}
			decode(d, inner, found)
		}
		_, _ = d.Token()
	}
}

func scan(document []byte, step int) ([]string, Status) {
	var (
		l log
		s Scanner[log]
	)
	s.Init(logSchema, &l)
	for piece := range slices.Chunk(document, step) {
		s.Scan(piece)
	}
	return l.found, s.Status()
}

func FuzzAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		`{"a":1,"b":"x","c":{"a":2},"t":"text"}`,
		` { "a" : [ 1.5e3 , -0 , true , null , { "b" : false } , [ "x" , [ ] ] , { } ] } `,
		`[{"a":"\u00e9\ud83d\ude80\ud800\n\/"},"\\",1e999,9007199254740993,"\\\""]`,
		`{"\u0061":{"b":"\"a\":1"},"z":["]","}\"",{"a":[[]]}],"a":{"a":"\\\\"}}`,
		"{\"t\":\"caf\\u00E9 世界 \xff \\ud83d\\ude80\\\\\",\"t\":\"\",\"\":{\"a\":1}}",
		`{"t":"a \"long\" text\\\" with \"\"many\n\" quotes, \\\\\" and an end\\","a":"\"1234567\"123456\\","b":1}`,
		`{"a":}`, `{"a" 1}`, `[1,]`, `{"a":[}`, `"a"`, `{"a":"\u12`,
	} {
		f.Add([]byte(seed), uint8(0))
	}
	f.Fuzz(func(t *testing.T, document []byte, step uint8) {
		whole, status := scan(document, len(document)+1)
		if split, splitStatus := scan(document, int(step)+1); !slices.Equal(whole, split) || status != splitStatus {
			t.Fatalf("whole: %q, %v; in pieces of %d: %q, %v", whole, status, step+1, split, splitStatus)
		}
		if !json.Valid(document) || len(document) >= MaxRaw || !bytes.ContainsAny(bytes.TrimSpace(document)[:1], "{[") {
			return
		}
		var want []string
		d := json.NewDecoder(bytes.NewReader(document))
		d.UseNumber()
		if decode(d, "", &want); status != Complete || !slices.Equal(whole, want) {
			t.Fatalf("got %q, %v; want %q as encoding/json has, %v", whole, status, want, Complete)
		}
	})
}

// What a scanner remembers of one document must not change what it finds in the next.
func FuzzDocumentsInTurn(f *testing.F) {
	const first = `{"id":"one","z":7,"a":1,"b":"and room to spare"}`
	f.Add([]byte(first), []byte(first))
	f.Add([]byte(first), []byte(`{"id":"one","z":7,"`))
	f.Add([]byte(first), []byte(`{"id":"one","a":7,"b":2,"t":"and room to spare"}`))
	f.Fuzz(func(t *testing.T, earlier, document []byte) {
		var (
			l log
			s Scanner[log]
		)
		s.Init(logSchema, &l)
		for _, next := range [][]byte{earlier, earlier, document} {
			l = log{}
			s.Reset()
			s.Scan(next)
		}
		if want, status := scan(document, 1); !slices.Equal(l.found, want) || s.Status() != status {
			t.Fatalf("got %q, %v; alone it gives %q, %v", l.found, s.Status(), want, status)
		}
	})
}

func TestStatus(t *testing.T) {
	for document, want := range map[string]Status{
		"": Empty, " \n": Empty, `{"a":[1`: Partial, `{"z":"}`: Partial, `{"a":NaN}`: Complete, `{} trailing`: Complete,
		`text`: Malformed, `{"a":}`: Malformed, `{"a":1]`: Malformed, `{"a":1,}`: Malformed, `{a:1}`: Malformed,
	} {
		if _, got := scan([]byte(document), 1); got != want {
			t.Errorf("%q is %v, want %v", document, got, want)
		}
	}
}

func TestAWildcardTakesOnlyMembersThatNoPathNames(t *testing.T) {
	note := func(name string) Field[[]string] {
		return Field[[]string]{Value: func(found *[]string, v Value) { *found = append(*found, name+string(v.Raw)) }}
	}
	const document = `{"z":0,"a":{"b":1,"c":2,"\u0062":3,"\u0064":4,"":5,"ignored":6}}`
	for step := 1; step <= len(document); step++ {
		var (
			found []string
			s     Scanner[[]string]
		)
		s.Init(Compile(Fields[[]string]{"a.*": note("*"), "a.b": note("b"), "a.ignored": {}}), &found)
		for piece := range slices.Chunk([]byte(document), step) {
			s.Scan(piece)
		}
		if want := []string{"b1", "*2", "b3", "*4", "*5"}; !slices.Equal(found, want) {
			t.Fatalf("in pieces of %d: %q, want %q", step, found, want)
		}
	}
}

func TestTwoSpellingsOfAPathAreRefused(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("no panic")
		}
	}()
	Compile(Fields[log]{"[]": {}, "[].": {}})
}
