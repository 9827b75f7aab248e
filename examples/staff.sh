#!/bin/sh
# The adapter's operations from a shell script. Usage: MONGOPIPE_URI=mongodb://… examples/staff.sh
# Single quotes keep $inc and $arg away from the shell.
# shellcheck disable=SC2016
set -eu

staff() {
    verb=$1
    shift
    mongopipe "$verb" -DB mongopipe_example -C staff "$@"
}

staff put -Q '{}' -DELETE >/dev/null
staff put '[
    {_id: 1, name: "Ada", job: "vet", salary: 50000, hired: ISODate("2021-03-01")},
    {_id: 2, name: "Bo", job: "keeper", salary: 40000, hired: ISODate("2023-09-15")},
]'

# A value from outside goes in as an argument, never into the JSON's text.
job=vet
staff get -Q '{job: {$arg: "job"}}' -ARG "job=$job" -QTY S -JSON plain

# Unless exactly one person matches, nothing changes and the script stops with code 7.
staff get -Q '{name: "Bo"}' -EXPECT 1 -FIELDS name,salary -SDF -UPDATE '{$inc: {salary: 2000}}'

echo "Hired since 2023: $(staff get -Q '{hired: {$gte: ISODate("2023-01-01")}}' -COUNT)"
