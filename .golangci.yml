version: "2"
run:
  build-tags: [brokers, released]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, misspell, nilerr, noctx, nolintlint, revive, unconvert, usetesting]
  settings:
    staticcheck:
      dot-import-whitelist: [github.com/mangrove-sp/mangrove/internal/testkit]
    revive:
      rules: [{name: exported}, {name: package-comments}, {name: unused-parameter}, {name: unreachable-code}]
  exclusions:
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
