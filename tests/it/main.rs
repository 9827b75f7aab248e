//! One test binary. It drives the built program against servers that it starts itself;
//! run it through `scripts/test`, which finds mongod and mongo-tools.

mod cluster;
mod connect;
mod docs;
mod export;
mod faults;
mod get;
mod google;
mod grammar;
mod import;
mod ingest;
mod json;
mod load;
mod lost_replies;
mod mongo_tools;
mod public_data;
mod put;
mod rule;
mod support;
mod sync;
mod tables;
mod trace;
mod watch;
