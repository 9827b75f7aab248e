#!/bin/sh
# Posts each new order to a URL: webhook.sh DATABASE URL HEADER_FILE [FLAGS]
# HEADER_FILE has lines such as "Authorization: Bearer ...". The server comes from MONGOPIPE_URI.
set -eu
database=$1 url=$2 headers=$3
shift 3

# An order that the receiver keeps refusing for five minutes is set aside, so that it holds up no other.
# shellcheck disable=SC2016 # $match is for MongoDB.
exec mongopipe watch -DB "$database" -C orders -PIPELINE '{$match: {operationType: "insert"}}' -JSON plain \
    -POST "$url" -HEADER "file:$headers" -RETRY 'retryInterval=30, maxRetries=10' -REJECTS undelivered.jsonl "$@"
