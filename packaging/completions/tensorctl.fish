# `tensorctl complete` knows what fits; this file knows fish.

function __tensorctl_complete
    set -l words (commandline -opc)
    set -l word (commandline -ct | string unescape)
    set -l program (string replace -r '^~/' $HOME/ -- $words[1])
    set -e words[1]
    type -q $program; or return
    set -l lines ($program complete -- $words "$word" 2>/dev/null)
    set -l head (string split \t -- $lines[1])
    set -e lines[1]
    string join \n -- $lines

    set -l lead "$head[2]"
    set -l path (string sub -s (math (string length -- $lead) + 1) -- "$word")
    switch "$head[1]"
        case files
            printf '%s\n' $lead(__fish_complete_path "$path")
        case folders
            printf '%s\n' $lead(__fish_complete_directories "$path")
        case programs
            complete -C (string escape -n -- "$word")
    end
end

complete -c tensorctl -f -a '(__tensorctl_complete)'
