#compdef tensord
# The options in its help, and files for their values.

local -a options_of_help match mbegin mend
local line
for line in ${(f)"$(_call_program options $words[1] --help)"}; do
  [[ $line == (#b)'  '(--[a-z-]##)' '([A-Z][^ ]#)' '##(*) ]] || continue
  options_of_help+=("$match[1]=[$match[3]]:${match[2]//:/\\:}:_files")
done
_arguments '--config=[the config file]:FILE:_files' \
  '--check[check the settings and the certificates, and exit]' --help --version $options_of_help
