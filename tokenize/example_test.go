package tokenize_test

import (
	"fmt"
	"log"

	"github.com/tpsproxy/tpsproxy/tokenize"
)

func Example() {
	counter, err := tokenize.New("o200k_base")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(counter.Count("Events are not tokens."))
	// Output: 5 <nil>
}
