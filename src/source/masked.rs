//! Making sure, before anything is written, that the source has every path that is to be masked.
//! A misspelled one would let the clear values through.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::error::{Error, Result, suggestion};
use crate::format::edit;
use crate::format::path::Path;
use crate::format::table::flatten::Flattener;
use crate::mongo::query::Query;
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::{Namespace, fetch};
use crate::pipeline::{self, Stage};
use crate::runtime::trace;

pub struct MaskedPaths {
    unseen: Vec<Path>,
    /// The paths of the first document, for a suggestion.
    first: Option<BTreeSet<String>>,
}

impl MaskedPaths {
    pub fn of(stages: &[Arc<dyn Stage>]) -> Self {
        Self { unseen: pipeline::changes_of(stages).masked, first: None }
    }

    pub fn are_all_seen(&self) -> bool {
        self.unseen.is_empty()
    }

    pub fn look_at(&mut self, document: &[u8]) {
        self.first.get_or_insert_with(|| {
            let mut paths = Flattener::discovering();
            paths.cells(document).map_or_default(|cells| cells.names().iter().cloned().collect())
        });
        self.unseen.retain(|path| !edit::has(path, document));
    }

    /// A source with no documents has nothing to let through.
    pub fn verdict(self) -> Result<()> {
        let Some((path, names)) = self.unseen.first().zip(self.first) else { return Ok(()) };
        Err(Error::usage(format!(
            "no record has {path}, which --mask names{}",
            suggestion(path, names.iter().map(String::as_str))
        )))
    }

    /// Reads the query's results, and then the rest of the collection, for as long as is needed.
    pub async fn check_query(
        mut self,
        server: &Arc<Server>,
        namespace: &Namespace,
        query: &Query,
    ) -> Result<()> {
        let expressions = || query.pipeline.iter().flatten().chain(&query.projection);
        for path in &self.unseen {
            let reference = format!("${path}\0");
            if expressions().any(|it| memchr::memmem::find(it, reference.as_bytes()).is_some()) {
                trace::warn(format_args!(
                    "the query reads {path}, and what it makes of that is not masked"
                ));
            }
        }
        let matches = Query { sort: None, skip: 0, limit: None, ..query.clone() };
        let rest = Query { filter: None, hint: None, ..matches.clone() };
        let has_rest = query.filter.is_some() && query.pipeline.is_none();
        // The first few documents mostly settle it.
        let few = query.pipeline.is_none().then(|| Query { limit: Some(10), ..matches.clone() });
        for query in few.into_iter().chain([matches]).chain(has_rest.then_some(rest)) {
            self.search(server, namespace, &query).await?;
        }
        self.verdict()
    }

    /// Reads the query's results until every path has been seen.
    pub async fn search(
        &mut self,
        server: &Arc<Server>,
        namespace: &Namespace,
        query: &Query,
    ) -> Result<()> {
        if self.are_all_seen() {
            return Ok(());
        }
        let session = &mut Session::start(server).await?;
        let mut cursor = fetch::open(session, namespace, query).await?;
        while !self.are_all_seen()
            && let Some(reply) = session.next_reply(&mut cursor).await?
        {
            reply.documents().for_each(|document| self.look_at(document));
        }
        Ok(())
    }
}
