version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errname
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    # The direction of imports, as docs/architecture.md gives it.
    depguard:
      rules:
        library:
          list-mode: lax
          files: ["${base-path}/proxy/**", "${base-path}/meter/**", "${base-path}/tokenize/**", "${base-path}/internal/common/**", "!${base-path}/proxy/*_test.go"]
          allow: [github.com/tpsproxy/tpsproxy/internal/common]
          deny:
            - pkg: github.com/tpsproxy/tpsproxy/internal
              desc: the library may use only internal/common
        figures:
          files: ["${base-path}/internal/analysis/**", "${base-path}/internal/records/**"]
          deny:
            - pkg: github.com/tpsproxy/tpsproxy/internal/ui
              desc: reading and analysis render nothing
    errcheck:
      # What is printed for a person or sent to a client has nowhere to report to.
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
  exclusions:
    rules:
      - linters: [errcheck]
        source: "^\\s*defer [\\w.]+\\.Close\\(\\)$"
      # bodyclose cannot follow a reply through a generic function to its Close.
      - linters: [bodyclose]
        path: _test\.go$
        source: ":= must\\("
formatters:
  enable:
    - gofmt
    - goimports
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
