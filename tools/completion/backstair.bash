# Completion for backstair and backstair-lli. It reads their --help, and so follows the build.
# shellcheck shell=bash

_backstair_words() {
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -W "$1" -- "$2")
}

_backstair_paths() {
    compopt -o filenames 2>/dev/null
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen "$1" -- "$2")
}

_backstair_value() {
    case $1 in
    FILE) _backstair_paths -f "$2" ;;
    DIR) _backstair_paths -d "$2" ;;
    *) _backstair_words "$(tr '|' '\n' <<<"$1" | LC_ALL=C grep '^[a-z]')" "$2" ;;
    esac
}

# Where a pid or a file will do too, a program comes only after --.
_backstair_operand() {
    local usage=${1%%$'\n'*} processes=(/proc/[0-9]*)
    [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " == *" -- "* ]] || usage=${usage%| -- PROGRAM*}
    [[ $usage == *PID* && $2 == [0-9]* ]] && _backstair_words "${processes[*]#/proc/}" "$2"
    [[ $usage == *PROGRAM* && $2 != */* ]] && _backstair_paths -c "$2"
    _backstair_paths -f "$2"
}

_backstair() {
    local program=("${1/#\~\//$HOME/}") word=$2 previous=$3 help
    COMPREPLY=()
    if [[ $1 != *-lli ]]; then
        if ((COMP_CWORD == 1)) || [[ ${COMP_WORDS[1]} == help ]]; then
            help=$("${program[@]}" --help 2>/dev/null | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\).*/\1/p')
            [[ $word == -* ]] && help="--help --version"
            _backstair_words "$help" "$word"
            return
        fi
        program+=("${COMP_WORDS[1]}")
    fi
    help=$("${program[@]}" --help 2>/dev/null) || return 0

    # Bash makes three words of --name=value.
    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}
    [[ $word == = ]] && word=
    local takes_value=$'\n'"  $previous ([^ ]+)  "
    if [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " == *" -- "* ]]; then
        _backstair_operand "$help" "$word"
    elif [[ $previous == -* && $help =~ $takes_value ]]; then
        _backstair_value "${BASH_REMATCH[1]}" "$word"
    elif [[ $word == -* ]]; then
        _backstair_words "$(sed -n 's/^  \(-[^ ]*\).*/\1/p' <<<"$help")" "$word"
    else
        _backstair_operand "$help" "$word"
    fi
}

complete -F _backstair backstair backstair-lli
