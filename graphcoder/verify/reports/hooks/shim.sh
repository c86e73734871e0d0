#!/bin/sh
# Stands first on PATH for python, pytest, node, go or cargo. It puts back the hooks that a command
# such as `PYTHONPATH=src pytest` drops, adds arguments, and becomes the real program.
program=${0##*/}
here=${0%/*}
folder=${here%/*/*}

# It leaves PATH, or a version manager that searches PATH too would come back here for ever.
rest=$PATH: PATH=
while [ -n "$rest" ]; do
    [ "${rest%%:*}" = "$here" ] || PATH=$PATH${rest%%:*}:
    rest=${rest#*:}
done
PATH=${PATH%:}

[ -f "$folder/focus.json" ] || exec "$program" "$@"
# A runner that a test starts is that test's own business.
case $GRAPHCODER_INSIDE_RUNNER in *"$folder"*) exec "$program" "$@" ;; esac

enter() {
    export GRAPHCODER_INSIDE_RUNNER="$GRAPHCODER_INSIDE_RUNNER$folder"
    touch "$folder/started-$program" 2>/dev/null
}

# Whether these arguments of node run node:test, and it is certain which reporters they name.
runs_node_test() {
    is_test='' previous=''
    while [ $# -gt 0 ]; do
        case $previous in
        -r | --require | --import | --loader | --experimental-loader | -C | --conditions) ;;
        --test-reporter | --test-reporter-destination | --test-*-pattern | --env-file) ;;
        *) case $1 in --test) is_test=1 ;; *-config-file*) return 1 ;; -*) ;; *) break ;; esac ;;
        esac
        previous=$1
        shift
    done
    case $* in *--test-reporter*) return 1 ;; esac
    # Node takes the reporter's path for a URL.
    case $folder in *[%?#]*) return 1 ;; esac
    [ "$is_test" ] || { [ -f "$1" ] && grep -qs "[\"']node:test[\"']" "$1"; } || return 1
    case $(node --version) in v?.* | v1?.*) return 1 ;; v2[012].*) usual=tap ;; *) usual=spec ;; esac
}

case $program:$1 in
py*)
    case :$PYTHONPATH: in
    *":$folder/python:"*) ;;
    *) export PYTHONPATH="$folder/python${PYTHONPATH:+:$PYTHONPATH}" ;;
    esac
    ;;
node:*)
    preload=$(cat "$folder/node-options")
    case $NODE_OPTIONS in
    *"$preload"*) ;;
    *) export NODE_OPTIONS="${NODE_OPTIONS:+$NODE_OPTIONS }$preload" ;;
    esac
    case " $* $NODE_OPTIONS " in
    *" --permission "* | *" --experimental-permission "*)
        # Node would be refused the preload.
        NODE_OPTIONS=${NODE_OPTIONS%%"$preload"*}${NODE_OPTIONS#*"$preload"}
        exec node "$@"
        ;;
    esac
    if runs_node_test "$@"; then
        for argument; do
            shift
            case $argument in --watch) ;; *) set -- "$@" "$argument" ;; esac
        done
        # Each reporter needs a destination, except for one that is alone.
        case "$* $NODE_OPTIONS" in
        *--test-reporter-destination*) ;;
        *--test-reporter*) set -- --test-reporter-destination=stdout "$@" ;;
        *) set -- --test-reporter="$usual" --test-reporter-destination=stdout "$@" ;;
        esac
        set -- --test-reporter="$folder/node-test.cjs" --test-reporter-destination=stdout "$@"
        # Fewer tests would miss a threshold of coverage.
        case $* in *--test-coverage-*) ;; *) export GRAPHCODER_NODE_RUNNER=$$ ;; esac
        enter
    fi
    ;;
go:test)
    enter
    names=$(cat "$folder/go-names")
    # -C must come first, and a -run of the user's own must not be widened.
    case "$2 $GOFLAGS" in
    -C*) ;;
    *-run*) shift && set -- test -v "$@" ;;
    *) shift && set -- test -v ${names:+"-run=$names"} "$@" ;;
    esac
    ;;
cargo:test | cargo:t)
    enter
    shift
    for argument; do
        shift
        # A quiet run prints dots for names, and cargo refuses an option that is given twice.
        case $argument in -q | --quiet | --no-fail-fast) ;; *) set -- "$@" "$argument" ;; esac
    done
    set -- test --no-fail-fast "$@"
    ;;
esac
exec "$program" "$@"
