# The options in its help, and files for their values.

complete -c tensord -f
complete -c tensord -l config -rF -d 'the config file'
complete -c tensord -l check -d 'check the settings and the certificates, and exit'
complete -c tensord -l help
complete -c tensord -l version
tensord --help 2>/dev/null | string replace -rf '^  --([a-z-]+) [A-Z]\S* +' '$1 ' |
    while read -l key summary
        complete -c tensord -l $key -rF -d $summary
    end
