#compdef backstair backstair-lli
# It reads the commands' --help, and so follows the build.

local -a program=(${(Q)words[1]/#\~\//$HOME/}) help specifications match mbegin mend
local line action

if [[ $service == backstair ]]; then
    if ((CURRENT == 2)) || [[ $words[2] == help ]]; then
        help=(${(f)"$($program --help 2>/dev/null | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) */\1:/p')"})
        [[ $PREFIX == -* ]] && help=('--help:print the commands' '--version:print the version')
        _describe command help
        return
    fi
    program+=($words[2])
    shift words
    ((CURRENT--))
fi

help=(${(f)"$($program --help 2>/dev/null)"})
for line in $help; do
    [[ $line == (#b)'  '(-[^ ]##)(| [^ ]##)'  '' '#([^ ]*) ]] || continue
    local name=$match[1] value=${match[2]# } text=${match[3]//(#m)[\[\]:]/\\$MATCH}
    [[ $name == --* && -n $value ]] && name+==
    [[ $text == *'may be repeated'* ]] && name="*$name"
    case $value in
    FILE) action=_files ;;
    DIR) action='_files -/' ;;
    *[a-z]*) action="(${(@M)${(@s:|:)value}:#[a-z]*})" ;;
    *) action=' ' ;;
    esac
    specifications+=("${name}[$text]${value:+:$value:$action}")
done

# Where a pid or a file will do too, a program comes only after --.
local usage=$help[1]
((${words[(i)--]} < CURRENT)) || usage=${usage%| -- PROGRAM*}

case $usage in
*PROGRAM*) specifications+=('(-)1:program:_command_names -e' '*:argument:_files') ;;
*PID*) specifications+=('1: : _alternative "files:dump:_files" "processes:process:_pids"') ;;
*ARG*) specifications+=('(-)1:file:_files' '*:argument:_files') ;;
*) specifications+=('1:file:_files') ;;
esac
_arguments -S : $specifications
