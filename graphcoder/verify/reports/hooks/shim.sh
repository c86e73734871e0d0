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

# A runner that a test starts is that test's own business.
case $GRAPHCODER_INSIDE_RUNNER in *"$folder"*) exec "$program" "$@" ;; esac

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
    for argument; do
        case $argument in
        --test) ;;
        *.js | *.[cm]js | *.ts | *.[cm]ts)
            [ -f "$argument" ] && grep -qs "[\"']node:test[\"']" -- "$argument" || continue
            ;;
        *) continue ;;
        esac
        # The user's options, such as a loader, are not meant for the script that plans the run.
        plan=$(NODE_OPTIONS='' node "$folder/node-test.cjs" "$NODE_OPTIONS" "$@" </dev/null) &&
            [ -n "$plan" ] && eval "set -- $plan" &&
            export GRAPHCODER_INSIDE_RUNNER="$GRAPHCODER_INSIDE_RUNNER$folder"
        break
    done
    ;;
go:test)
    export GRAPHCODER_INSIDE_RUNNER="$GRAPHCODER_INSIDE_RUNNER$folder"
    names=$(cat "$folder/go-names")
    # -C must come first, and a -run of the user's own must not be widened.
    case "$2 $GOFLAGS" in
    -C*) ;;
    *-run*) shift && set -- test -v "$@" ;;
    *) shift && set -- test -v ${names:+"-run=$names"} "$@" ;;
    esac
    ;;
cargo:test | cargo:t)
    export GRAPHCODER_INSIDE_RUNNER="$GRAPHCODER_INSIDE_RUNNER$folder"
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
