#compdef tensorctl
# `tensorctl complete` knows what fits; this file knows zsh.

local -a lines whole unfinished
local line word typed=$PREFIX ret=1
[[ $compstate[quote] == \' ]] || typed=${(Q)PREFIX}
lines=("${(@f)$(${${(Q)words[1]}/#\~\//$HOME/} complete -- \
  "${(@Q)words[2,CURRENT-1]}" "$typed" 2>/dev/null)}")

for line in "${(@)lines[2,-1]}"; do
  word=${line%%$'\t'*}
  if [[ $word == *[:=] ]]; then
    unfinished+=("$word")
  elif [[ $line == *$'\t'* ]]; then
    whole+=("${${word//\\/\\\\}//:/\\:}:${line#*$'\t'}")
  else
    whole+=("${${word//\\/\\\\}//:/\\:}")
  fi
done
_describe -t words 'argument' whole && ret=0
compadd -S '' -a unfinished && ret=0

line=${lines[1]#*$'\t'}
[[ -z $line ]] || compset -P 1 "${(b)line}"
case ${lines[1]%%$'\t'*} in
  files) _files && ret=0 ;;
  folders) _files -/ && ret=0 ;;
  programs) _command_names -e && ret=0 ;;
esac
return ret
