# Read by bash before a user's script. It reports what the script's commands do, as inside/events.py describes.

__workbook_emit() { printf '["%s", [%s]]\n' "$1" "$2" >>"$WORKBOOK_EVENTS"; }

declare -A __workbook_seen
__workbook_ran() {
    if [[ ${BASH_SOURCE[1]-} == "${BASH_SOURCE[0]}" || $2 == *__workbook_* ]]; then return; fi
    if [[ ${__workbook_unread-} && $2 != "$__workbook_command" ]]; then
        if [[ $2 == *'$?'* || $2 == *PIPESTATUS* ]]; then __workbook_emit StatusRead "$__workbook_unread"; fi
        __workbook_unread=
    fi
    local LC_ALL=C text=${2:0:300}
    text=${text//[^ -~]/ } text=${text//[\"\\]/}
    if [[ ! ${__workbook_seen[$1 $text]-} ]]; then
        __workbook_seen[$1 $text]=1
        __workbook_emit CommandRan "$1, \"$text\""
    fi
}

__workbook_failed() {
    __workbook_unread=$2 __workbook_command=$3
    local name=${3%%[[:space:]]*}
    if [[ $3 == *__workbook_status* ]]; then name=curl; fi
    __workbook_emit CommandFailed "$2, $1, \"${name//[^A-Za-z0-9_.=\/(!\[-]/}\""
}

command_not_found_handle() {
    __workbook_emit CommandMissing "\"${1//[^A-Za-z0-9_.$\/-]/}\""
    printf '%s: command not found\n' "$1" >&2
    return 127
}

# A pipe or a substitution would hide its status.
curl() {
    local __workbook_status=0
    command curl "$@" || __workbook_status=$?
    __workbook_emit CurlEnded "$__workbook_status"
    return "$__workbook_status"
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

set -ET
trap '__workbook_failed "$?" "$LINENO" "$BASH_COMMAND"' ERR
trap '__workbook_ran "$LINENO" "$BASH_COMMAND" "$_"' DEBUG
