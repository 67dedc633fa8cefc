package dialect

// rerank is the APIs that score texts: reranking, scoring and classification. Their
// results are skipped unread.
var rerank = &Dialect{
	Endpoint: "rerank", InputOnly: true,
	paths:       []string{"/rerank", "/reranking", "/v1/score", "/v1/classify", "/generative_scoring"},
	sharedPaths: []string{"/score", "/classify"},
	request: compileRequest(requestFields{
		"query": {}, "queries": {}, "documents": {}, "text_1": {}, "input": {}, "text": {}, "input_ids": {}, "messages": {},
	}),
	reply: inputOnlySchema,
}
