# Completion for backstair and backstair-lli. It reads their --help, and so follows the build.

function __backstair_add_options --argument-names program command
    set -l when
    test -n "$command"; and set when -n "__fish_seen_subcommand_from $command"
    for line in ($program $argv[2..] --help 2>/dev/null)
        set -l parts (string match -r -- '^  (--?)(\S+) (\S*) +(.*)' $line); or continue
        set -l takes
        switch $parts[4]
            case ''
            case FILE
                set takes -r -F
            case DIR
                set takes -x -a '(__fish_complete_directories)'
            case '*'
                set -l choices (string split '|' $parts[4] | string match -r '^[a-z].*')
                set takes -x -a "$choices"
        end
        set -l form -l
        test $parts[2] = -; and set form -s
        complete -c $program $when $form $parts[3] -d $parts[5] $takes
    end
end

if test (status basename) = backstair-lli.fish
    __backstair_add_options backstair-lli
else
    complete -c backstair -n __fish_use_subcommand -f -l help -d 'print the commands'
    complete -c backstair -n __fish_use_subcommand -f -l version -d 'print the version'
    for line in (backstair --help 2>/dev/null | sed -n '/^Commands:/,/^$/p')
        set -l parts (string match -r '^  (\w+) +(.*)' $line); or continue
        complete -c backstair -n __fish_use_subcommand -f -a $parts[2] -d $parts[3]
        __backstair_add_options backstair $parts[2]
    end
    complete -c backstair -n '__fish_seen_subcommand_from stack stackmap regions profile' \
        -a '(__fish_complete_pids)'
end
