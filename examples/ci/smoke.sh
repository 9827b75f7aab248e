#!/bin/sh
# Checks that a MongoDB takes an insert, a query, an update and a delete. Usage: smoke.sh URI
# Single quotes keep $set away from the shell.
# shellcheck disable=SC2016
set -eu

# In the environment, a password in the URI stays out of mongopipe's command lines.
export MONGOPIPE_URI="${1:?usage: smoke.sh URI}"
run="smoke-$(date +%s)-$$"

smoke() {
    verb=$1
    shift
    mongopipe "$verb" -DB "${SMOKE_DB:-smoke}" -C checks -ARG "run=$run" -EXPECT 1 "$@"
}

smoke put -TIMEOUT 60 '{_id: {$arg: "run"}, state: "new"}'
smoke get -Q '{_id: {$arg: "run"}, state: "new"}' -LSN 10
smoke put -Q '{_id: {$arg: "run"}}' -UPDATE '{$set: {state: "checked"}}'
smoke put -Q '{_id: {$arg: "run"}, state: "checked"}' -DELETE
echo "smoke test passed"
