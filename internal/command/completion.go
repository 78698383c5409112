package command

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"
)

// The script asks the program itself. It passes on only the command and the
// flag being typed, so that nothing else on the line can be run by accident.
const bashScript = `_NAME() {
  local word=${COMP_WORDS[COMP_CWORD]} ask=()
  if [ "$COMP_CWORD" -gt 1 ]; then
    case ${COMP_WORDS[1]} in -*) ;; *) ask+=("${COMP_WORDS[1]}") ;; esac
  fi
  case $word in
    -*) ask+=(-) ;;
    *) [ "$COMP_CWORD" -gt 1 ] && return ;;
  esac
  COMPREPLY=($(compgen -W "$(SHELL=bash NAME "${ask[@]}" --generate-bash-completion 2>/dev/null)" -- "$word"))
}
complete -o default -F _NAME NAME
`

func completion(app *cli.App) *cli.Command {
	return &cli.Command{
		Name:        "completion",
		Usage:       "print a completion script for bash, zsh or fish",
		ArgsUsage:   "SHELL",
		Description: fmt.Sprintf("source <(%[1]s completion bash)\nsource <(%[1]s completion zsh)\n%[1]s completion fish | source", app.Name),
		Action: func(c *cli.Context) (err error) {
			script := strings.ReplaceAll(bashScript, "NAME", app.Name)
			switch strings.Join(c.Args().Slice(), " ") {
			case "bash":
			case "zsh":
				script = "autoload -U +X bashcompinit && bashcompinit\n" + script
			case "fish":
				script, err = app.ToFishCompletion()
			default:
				err = Usagef("completion takes one shell: bash, zsh or fish")
			}
			if err == nil {
				_, err = fmt.Print(script)
			}
			return err
		},
	}
}
