#!/bin/sh
# Keeps every change to a database in a file for each day: audit-log.sh DATABASE FOLDER [FLAGS]
# It can be stopped and started at any time. The server comes from MONGOPIPE_URI.
set -eu
database=$1
export AUDIT_FOLDER="$2"
shift 2
mkdir -p "$AUDIT_FOLDER"

# Each line of the file is an array of events. The checkpoint passes them only once they are on disk.
# shellcheck disable=SC2016 # The handler's shell expands it.
exec mongopipe watch -DB "$database" -FULLDOC lookup -BURST 500 -CHECKPOINT "$AUDIT_FOLDER/checkpoint" \
    -EXEC 'log=$AUDIT_FOLDER/$(date -u +%F).jsonl; cat >>"$log" && sync "$log"' "$@"
