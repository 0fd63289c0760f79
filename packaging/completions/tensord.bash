# shellcheck shell=bash
# Completion for tensord: the options in its help, and files for their values.

_tensord() {
    COMPREPLY=()
    [[ $2 == -* || ($3 != --* && $3 != = && -z $2) ]] || return 0
    local options
    options=$("${1/#\~\//$HOME/}" --help 2>/dev/null | grep -o -e '--[a-z][a-z-]*')
    mapfile -t COMPREPLY < <(compgen -W "$options" -- "$2")
}

complete -o default -F _tensord tensord
