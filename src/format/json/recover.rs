//! Finding where a malformed record ends, so that a reader can go on after it.
//!
//! The danger is to start again inside the record and take one of its subdocuments for the
//! next. Layout is the best guide, since brackets and quotes are what tends to be broken.

pub enum Boundary {
    /// The record is this many bytes long.
    At(usize),
    NeedMore,
    Lost,
}

/// `text` starts with the record. `indent` is known if the record starts its line;
/// `enclosed` says that it is an element of an array.
pub fn end_of_record(text: &[u8], at_end: bool, indent: Option<usize>, enclosed: bool) -> Boundary {
    let by_layout =
        indent.map_or(Boundary::Lost, |indent| by_layout(text, at_end, indent, enclosed));
    match by_layout {
        Boundary::At(end) if enclosed => match by_brackets(&text[..end], true, true) {
            earlier @ Boundary::At(_) => earlier,
            _ => Boundary::At(text[..end].strip_suffix(b",").map_or(end, <[u8]>::len)),
        },
        // Indented text closes each record, so what looked like the next may be a member that is not indented.
        Boundary::At(end) if text[..end].contains(&b'\n') && !text[..end].ends_with(b"}") => {
            match by_brackets(text, at_end, false) {
                Boundary::At(later) => Boundary::At(later.max(end)),
                Boundary::NeedMore if text.len() < crate::format::raw::MAX_DOCUMENT_BYTES => {
                    Boundary::NeedMore
                }
                _ => Boundary::At(end),
            }
        }
        Boundary::Lost => by_brackets(text, at_end, enclosed),
        boundary => boundary,
    }
}

/// The record ends before the next line that is indented no further and closes nothing.
fn by_layout(text: &[u8], at_end: bool, indent: usize, enclosed: bool) -> Boundary {
    let mut end = 0;
    let mut offset = 0;
    for (number, line) in text.split_inclusive(|byte| *byte == b'\n').enumerate() {
        let content = line.trim_ascii();
        let depth = line.len() - line.trim_ascii_start().len();
        if number > 0 && !content.is_empty() && depth <= indent {
            let closes_record =
                depth == indent && (content[0] == b'}' || (content[0] == b']' && !enclosed));
            if !closes_record {
                // Members at the record's own depth: the text is not indented at all.
                let flat = text[..end].trim_ascii() == b"{" && content[0] != b'{';
                return if flat { Boundary::Lost } else { Boundary::At(end) };
            }
        }
        if !content.is_empty() {
            end = offset + line.trim_ascii_end().len();
        }
        offset += line.len();
    }
    if at_end { Boundary::At(end) } else { Boundary::NeedMore }
}

/// The record ends where its brackets balance.
fn by_brackets(text: &[u8], at_end: bool, enclosed: bool) -> Boundary {
    let mut closers = Vec::new();
    let mut quote = None;
    let mut bytes = text.iter().copied().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (quote, byte) {
            (Some(_), b'\\') => drop(bytes.next()),
            (Some(_), b'\n') => return Boundary::Lost,
            (Some(open), _) if byte == open => quote = None,
            (Some(_), _) => {}
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b',' | b']') if closers.is_empty() && enclosed => {
                return if at == 0 { Boundary::Lost } else { Boundary::At(at) };
            }
            (None, b'\n') if closers.is_empty() && !enclosed => return Boundary::At(at),
            (None, b'{') => closers.push(b'}'),
            (None, b'[') => closers.push(b']'),
            (None, b'}' | b']') if closers.pop() != Some(byte) => return Boundary::Lost,
            (None, _) => {}
        }
    }
    match (at_end, enclosed) {
        (false, _) => Boundary::NeedMore,
        (true, false) if closers.is_empty() => Boundary::At(text.len()),
        (true, _) => Boundary::Lost,
    }
}
