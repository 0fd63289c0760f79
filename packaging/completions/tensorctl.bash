# shellcheck shell=bash
# Completion for tensorctl. `tensorctl complete` knows what fits; this file knows bash.

# Splits the line before the cursor into `words`, without their quotes, and expands nothing. Bash
# replaces only $1, which starts after a ":", "=" or open quote; `kept` counts what stays before it.
_tensorctl_split() {
    local line=${COMP_LINE:0:COMP_POINT} word='' begun='' i c
    local start=$((${#line} - ${#1}))
    for ((i = 0; i < ${#line}; i++)); do
        ((i != start)) || kept=${#word}
        c=${line:i:1}
        if [[ $c == "$quote" ]]; then
            quote=
        elif [[ $c == \\ && (-z $quote || ($quote == \" && ${line:i+1:1} == [\\\"\$\`])) ]]; then
            i=$((i + 1))
            word+=${line:i:1}
        elif [[ -z $quote && $c == [\"\'] ]]; then
            quote=$c
        elif [[ -z $quote && $c == [[:space:]] ]]; then
            [[ -z $begun ]] || words+=("$word")
            word='' begun=''
            continue
        else
            word+=$c
        fi
        begun=yes
    done
    [[ -n $1 ]] || kept=${#word}
    words+=("$word")
}

# Offers a whole word, quoted so that it stays text.
_tensorctl_offer() {
    local text=${1:kept} c
    case $quote in
    \') text=${text//\'/"'\\''"} ;;
    \")
        for c in \\ \" \$ \`; do text=${text//"$c"/"\\$c"}; done
        text=${text//!/'"\!"'}
        ;;
    *) [[ -z $text ]] || printf -v text %q "$text" ;;
    esac
    [[ -n $quote ]] || text=${text//\\,/,}
    # Readline takes a quote at either end for the one that was opened, or that it would add.
    [[ -z $quote || $text != "$quote"* ]] || text=$quote$text
    [[ -z $quote || $text != *"$quote" ]] || text+=$quote
    COMPREPLY+=("$text")
    [[ $1 != *[:=/] ]] || compopt -o nospace
}

# KIND LEAD: offers the paths that go on from the lead, such as the "@" of "@data.npy".
_tensorctl_paths() {
    local path action=file options=default
    [[ $1 == files ]] || action=directory options=dirnames
    if ((kept == ${#2})); then
        compopt -o "$options"
        return
    fi
    while IFS= read -r path; do
        [[ ! -d $path ]] || path+=/
        _tensorctl_offer "$2$path"
    done < <(compgen -A "$action" -- "${words[-1]:${#2}}")
}

_tensorctl() {
    local words=() kept=0 quote='' kind lead line
    COMPREPLY=()
    _tensorctl_split "$2"
    {
        IFS=$'\t' read -r kind lead
        while IFS= read -r line; do _tensorctl_offer "${line%%$'\t'*}"; done
    } < <("${words[0]/#\~\//$HOME/}" complete -- "${words[@]:1}" 2>/dev/null)
    case $kind in
    files | folders) _tensorctl_paths "$kind" "$lead" ;;
    programs)
        while IFS= read -r line; do _tensorctl_offer "$line"; done < <(compgen -c -- "${words[-1]}")
        ;;
    esac
    return 0
}

complete -F _tensorctl tensorctl
