# Read by bash before a user's script. It reports what the script's commands do, as inside/events.py describes.

__workbook_emit() { printf '["%s", [%s]]\n' "$1" "$2" >>"$WORKBOOK_EVENTS"; }

__workbook_failed() {
    local name=${3%%[[:space:]]*}
    __workbook_emit CommandFailed "$2, $1, \"${name//[^][A-Za-z0-9_.=\/(!-]/}\""
}

command_not_found_handle() {
    __workbook_emit CommandMissing "\"${1//[^A-Za-z0-9_.$\/-]/}\""
    printf '%s: command not found\n' "$1" >&2
    return 127
}

# A pipe or a substitution would hide its status.
curl() {
    local status=0
    command curl "$@" || status=$?
    __workbook_emit CurlEnded "$status"
    return "$status"
}

# A server often trips over itself as it shuts down.
kill() {
    local word
    if [[ ${1-} != -0 ]]; then
        for word in "$@"; do
            if [[ $word == %* ]]; then word=$(jobs -p "$word"); fi
            if [[ $word =~ ^-?[0-9]+$ ]]; then : >"${WORKBOOK_EVENTS%/*}/stopped-${word#-}"; fi
        done
    fi
    builtin kill "$@"
}

# Reports end with `pkill -f vllm`, which must reach only what the script started.
pkill() {
    : >"${WORKBOOK_EVENTS%/*}/stopped-$$"
    command pkill --pgroup 0 "$@"
}

set -E
trap '__workbook_failed "$?" "$LINENO" "$BASH_COMMAND"' ERR
