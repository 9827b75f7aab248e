//! `--set` and `--source-field`: add fields.

use std::sync::Arc;

use super::{Shaping, StageFlag};
use crate::error::{Error, Result};
use crate::format::FieldChanges;
use crate::format::edit::{self, Existing};
use crate::format::json::OwnedValue;
use crate::format::path::{self, Path};
use crate::format::table::literal::{self, Literal};
use crate::pipeline::Stage;

pub const FLAG: StageFlag = StageFlag {
    name: "set",
    value_name: "NAME[:TYPE]=TEXT",
    help: "Give every record this field, typed as -ARG is. May be repeated",
    build,
};

pub const SOURCE_FLAG: StageFlag = StageFlag {
    name: "source-field",
    value_name: "NAME",
    help: "Give every record a field with the name of its file or collection",
    build: build_source,
};

struct Set {
    fields: Vec<(Path, OwnedValue)>,
    /// A value that the user has typed is meant to replace others. A file's name is not.
    existing: Existing,
}

fn build(values: &[&str], shaping: &mut Shaping) -> Result<()> {
    let field = |value: &&str| {
        let (left, Some(written)) = path::split_at_mark(value, '=') else {
            return Err(Error::usage("--set takes name=text, or name:type=text"));
        };
        let (name, type_name) = path::split_name(left, ':');
        let value = match literal::typed(type_name.unwrap_or("string"), written.into()) {
            Ok(Literal::Text(written)) => OwnedValue::text(&written),
            Ok(Literal::Typed(value)) => value,
            Err(error) => return Err(error.at(format_args!("--set {name}"))),
        };
        if written.is_empty() && type_name.is_none() {
            return Err(Error::usage(format!(
                "the value of --set {name} is empty. Is a shell variable not set? For empty text, write {name}:string="
            )));
        }
        Ok((path::checked("--set", &name)?, value))
    };
    let fields = values.iter().map(field).collect::<Result<_>>()?;
    shaping.add(Set { fields, existing: Existing::Replace });
    Ok(())
}

impl Stage for Set {
    fn apply(&self, document: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        for (index, (path, value)) in self.fields.iter().enumerate() {
            let earlier = (index > 0).then(|| out.split_off(start));
            edit::set(
                path,
                value.view(),
                self.existing,
                earlier.as_deref().unwrap_or(document),
                out,
            )?;
        }
        Ok(())
    }

    fn describe(&self, changes: &mut FieldChanges) {
        changes.added.extend(self.fields.iter().map(|(path, _)| path.clone()));
    }
}

/// Each file has a [`Set`] of its own in the place of this.
struct SourceField(Vec<Path>);

fn build_source(values: &[&str], shaping: &mut Shaping) -> Result<()> {
    shaping.add(SourceField(path::list("--source-field", values)?));
    Ok(())
}

impl Stage for SourceField {
    fn apply(&self, _: &[u8], _: &mut Vec<u8>) -> Result<()> {
        Err(Error::local("--source-field has a record from no file"))
    }

    fn for_source(&self, name: &str) -> Option<Arc<dyn Stage>> {
        let fields = self.0.iter().map(|path| (path.clone(), OwnedValue::text(name))).collect();
        Some(Arc::new(Set { fields, existing: Existing::Refuse }))
    }

    fn describe(&self, changes: &mut FieldChanges) {
        changes.added.extend_from_slice(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stage::applied;

    #[test]
    fn a_value_goes_wherever_its_path_reaches() {
        let values = ["a=x=y", "i.unit=kg", "n.m:int=5", "k.1:bool=true", "\"a:b\"=c"];
        assert_eq!(
            applied(&FLAG, &values, "{a: 1, i: [{q: 1}, {unit: 'g'}], k: [1, 2]}").unwrap(),
            "{a:x=y,i:[{q:1,unit:kg},{unit:kg}],k:[1,true],n:{m:5},a:b:c}"
        );
        assert!(applied(&FLAG, &["a.b=1"], "{a: 5}").unwrap_err().contains("no subdocument"));
    }
}
